"""The project that `tenure new` writes."""
