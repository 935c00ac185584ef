"""A manager as a program: its flags, its signals and its manifests."""
