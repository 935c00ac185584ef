"""A process that watches a lock as a standby does, and never tries to take it."""

import os

import tenure

holders = iter(tenure.follow(os.environ["LOCK"]))
print("following", next(holders), flush=True)
for _ in holders:
    pass
