"""The schema of each kind's `spec`, and the meaning of each field of its `status`."""
