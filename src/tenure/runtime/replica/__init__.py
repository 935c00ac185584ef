"""One run of a manager: its phases, its leadership and each term's work."""
