"""Reading the lines that electors log."""
