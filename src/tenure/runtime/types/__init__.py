"""Typed objects, CRDs, conditions and differences. No I/O."""
