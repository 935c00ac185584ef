"""What the catalog decides about an instance or a binding, as functions with no I/O."""
