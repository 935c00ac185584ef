"""The catalog's resources, their schemas and their admission policies."""
