"""Talking to brokers through the Open Service Broker API."""
