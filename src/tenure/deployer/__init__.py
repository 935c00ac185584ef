"""DeploymentConfigs on plain Kubernetes: their controller, and what a deployer pod runs."""
