"""The work of `tenure catalog`: find a class, write an object, and wait for the manager."""
