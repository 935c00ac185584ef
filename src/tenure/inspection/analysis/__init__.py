"""Working out from evidence who leads and who led."""
