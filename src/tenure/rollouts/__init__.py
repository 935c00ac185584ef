"""The work of `tenure deploy` in a deployer pod, and of `tenure rollout`."""
