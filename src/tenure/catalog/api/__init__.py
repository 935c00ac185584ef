"""The names of the catalog's kinds, labels and annotations."""
