"""The liaison's process, which exchanges a replica's heartbeats, and the replica's end of it."""
