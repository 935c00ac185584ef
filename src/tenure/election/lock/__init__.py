"""How each kind of lock object stores a record, and the requests for it."""
