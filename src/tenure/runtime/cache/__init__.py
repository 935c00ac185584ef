"""Objects that every replica keeps in memory."""
