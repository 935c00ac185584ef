"""What a cluster needs in order to run the manager."""
