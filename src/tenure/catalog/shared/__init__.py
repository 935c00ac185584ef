"""What the catalog's controllers and commands have in common."""
