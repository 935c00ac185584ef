"""What installs the catalog: its CRDs, their schemas, and its admission policies."""
