"""What a user's function is given, and how it is called."""
