"""Admission and conversion webhooks, which every replica serves."""
