"""The page that `tenure doctor --report` writes."""
