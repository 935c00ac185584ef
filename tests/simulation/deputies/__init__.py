"""Histories of replicas that name deputies."""
