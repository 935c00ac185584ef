"""The catalog from a user's side: find an offer, place an order, and wait for the manager."""
