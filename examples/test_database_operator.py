"""The tests of database_operator.py. Run `pytest` in this folder."""

import pytest
from database_operator import backup, databases, manager

import tenure
from tenure.testing import Trial, explore


def database(size):
    spec = {"user": "ann", "sizeGb": size}
    metadata = {"name": "orders"}
    return {"apiVersion": "example.com/v1", "kind": "Database", "metadata": metadata, "spec": spec}


def test_a_database_gets_a_login_and_backups_and_cannot_shrink(tenure_sandbox):
    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(database(20))
        trial.settle()
        assert set(trial.get("secrets", "orders")["data"]) == {"user", "password"}

        trial.fire(backup)
        trial.settle()
        assert "T03:00:00" in trial.get(databases, "orders").status.last_backup

        with pytest.raises(tenure.ApiError, match="cannot shrink"):
            trial.apply(database(5))


def test_it_survives_any_failover(tenure_sandbox):
    def story(trial):
        trial.apply(database(20))
        trial.settle()
        trial.delete(database(20))

    explore(manager, tenure_sandbox, story)
