"""The service catalog: an Open Service Broker client, and the controllers that drive it."""
