"""Fleets that mix layouts, with the promises checked for each key."""
