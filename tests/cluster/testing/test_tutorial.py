"""The tutorial's own tests, run with this suite's sandbox."""

from test_database_operator import (
    test_a_database_gets_a_login_and_backups_and_cannot_shrink,
    test_it_survives_any_failover,
)

__all__ = [
    "test_a_database_gets_a_login_and_backups_and_cannot_shrink",
    "test_it_survives_any_failover",
]
