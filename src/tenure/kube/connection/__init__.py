"""Getting one request to a working API server."""
