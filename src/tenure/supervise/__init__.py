"""Running a command so that none of its processes outlives a term."""
