"""Functions that run at the times of a cron expression, once in the whole fleet."""
