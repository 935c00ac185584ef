"""The decisions of an election, with no I/O and no clock."""
