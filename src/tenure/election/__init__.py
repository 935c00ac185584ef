"""Leader election: a pure state machine, and the driver that connects it to Kubernetes."""
