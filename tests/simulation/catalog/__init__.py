"""A seeded search of the catalog's decisions, under disasters, crashes and broker faults."""
