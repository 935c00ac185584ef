"""A deterministic simulator for the shipped state machine. See `python -m simulation --help`."""
