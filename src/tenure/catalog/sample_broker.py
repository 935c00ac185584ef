"""A broker to try the catalog with. Its databases are imaginary, and last as long as it runs."""

# openbrokerapi ships no type information.
# mypy: disable-error-code="import-untyped, misc"

import logging
import secrets
import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from flask import Flask, request
from openbrokerapi import api, errors
from openbrokerapi import service_broker as osb
from openbrokerapi.catalog import Schemas, ServicePlan
from werkzeug.serving import make_server

from tenure import Object, TenureError
from tenure.text import printable

QUICK, SLOW = "sample-db-quick", "sample-db-slow"
LARGEST = 100
SCHEMA = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "type": "object",
    "properties": {"size": {"type": "integer", "minimum": 1, "description": "in GiB"}},
}


@dataclass
class Database:
    """One imaginary database, which is what the sample broker provisions."""

    plan: str
    parameters: Object
    # The organization and the space that it was provisioned for.
    owner: tuple[str, str]
    # When its current operation ends.
    busy_until: float
    deleting: bool = False
    # What each binding was asked with, and its credentials.
    bindings: dict[str, tuple[Object, Object]] = field(default_factory=dict)

    @property
    def busy(self) -> bool:
        return time.monotonic() < self.busy_until


class SampleBroker(osb.ServiceBroker):
    """A broker that keeps databases in memory. As OSB asks, a repeated request changes nothing."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._databases: dict[str, Database] = {}

    def catalog(self) -> Any:
        parameters = {"parameters": SCHEMA}
        schemas = Schemas(service_instance={"create": parameters, "update": parameters})
        both = {"free": True, "schemas": schemas, "binding_rotatable": True}
        plans = [
            ServicePlan(QUICK, "quick", "Ready at once", **both),
            ServicePlan(SLOW, "slow", "Provisioned asynchronously", **both),
        ]
        return osb.Service(
            "sample-db",
            "sample-db",
            "An imaginary database",
            True,
            plans,
            instances_retrievable=True,
            bindings_retrievable=True,
        )

    def provision(self, instance_id: str, details: Any, async_allowed: bool, **_: Any) -> Any:
        plan, parameters = details.plan_id, _checked(details.parameters)
        asked = plan, parameters, (details.organization_guid, details.space_guid)
        end = self._end_of_operation(plan, async_allowed)
        state = osb.ProvisionState.IDENTICAL_ALREADY_EXISTS
        if not (database := self._find(instance_id)):
            database = self._databases[instance_id] = Database(*asked, end)
            state = osb.ProvisionState.SUCCESSFUL_CREATED
            _say(f"provision {instance_id}")
        if database.deleting or (database.plan, database.parameters, database.owner) != asked:
            raise errors.ErrInstanceAlreadyExists
        if database.busy:
            return osb.ProvisionedServiceSpec(osb.ProvisionState.IS_ASYNC, operation="provision")
        return osb.ProvisionedServiceSpec(state)

    def update(self, instance_id: str, details: Any, **_: Any) -> Any:
        database = self._idle(instance_id)
        if details.plan_id not in (None, database.plan):
            raise errors.ErrPlanChangeNotSupported
        # An update names only the parameters that change.
        merged = database.parameters | (details.parameters or {})
        database.parameters = _checked({k: v for k, v in merged.items() if v is not None})
        return osb.UpdateServiceSpec(is_async=False)

    def get_instance(self, instance_id: str, **_: Any) -> Any:
        database = self._find(instance_id)
        # OSB has an instance not found until it is provisioned.
        if not database or (database.busy and not database.deleting):
            raise errors.ErrInstanceDoesNotExist
        self._idle(instance_id)
        return osb.GetInstanceDetailsSpec("sample-db", database.plan, None, database.parameters)

    def deprovision(self, instance_id: str, async_allowed: bool, **_: Any) -> Any:
        if not (database := self._find(instance_id)):
            raise errors.ErrInstanceDoesNotExist
        if not database.deleting:
            self._idle(instance_id)
            database.busy_until = self._end_of_operation(database.plan, async_allowed)
            database.deleting = True
            _say(f"deprovision {instance_id}")
        return osb.DeprovisionServiceSpec(bool(self._find(instance_id)), "deprovision")

    def last_operation(self, instance_id: str, **_: Any) -> Any:
        if not (database := self._find(instance_id)):
            raise errors.ErrInstanceDoesNotExist
        if database.busy:
            doing = "dropping" if database.deleting else "creating"
            return osb.LastOperation(osb.OperationState.IN_PROGRESS, f"{doing} the database")
        return osb.LastOperation(osb.OperationState.SUCCEEDED)

    def bind(self, instance_id: str, binding_id: str, details: Any, **_: Any) -> Any:
        # The library does not pass this field on.
        predecessor = request.get_json().get("predecessor_binding_id")
        bindings = self._idle(instance_id).bindings
        asked = {"parameters": details.parameters or {}, "predecessor": predecessor}
        state = osb.BindState.IDENTICAL_ALREADY_EXISTS
        if binding_id not in bindings:
            if predecessor not in (None, *bindings):
                raise errors.ErrBadRequest("the predecessor is no binding of this database")
            account = {"username": binding_id, "password": secrets.token_urlsafe()}
            bindings[binding_id] = asked, {"host": "db.example.com", "port": 5432, **account}
            state = osb.BindState.SUCCESSFUL_BOUND
            _say(f"bind {binding_id}" + (f" to succeed {predecessor}" if predecessor else ""))
        if bindings[binding_id][0] != asked:
            raise errors.ErrBindingAlreadyExists
        return osb.Binding(state, credentials=bindings[binding_id][1])

    def get_binding(self, instance_id: str, binding_id: str, **_: Any) -> Any:
        return osb.GetBindingSpec(credentials=self._holding(instance_id, binding_id)[binding_id][1])

    def unbind(self, instance_id: str, binding_id: str, **_: Any) -> Any:
        del self._holding(instance_id, binding_id)[binding_id]
        _say(f"unbind {binding_id}")
        return osb.UnbindSpec(is_async=False)

    def _end_of_operation(self, plan: str, async_allowed: bool) -> float:
        if plan == SLOW and not async_allowed:
            raise errors.ErrAsyncRequired
        return time.monotonic() + self._delay if plan == SLOW else 0

    def _find(self, instance_id: str) -> Database | None:
        database = self._databases.get(instance_id)
        if database and database.deleting and not database.busy:
            del self._databases[instance_id]
        return self._databases.get(instance_id)

    def _idle(self, instance_id: str) -> Database:
        if not (database := self._find(instance_id)):
            raise errors.ErrBadRequest("there is no such database")
        if database.busy:
            raise errors.ErrConcurrentInstanceAccess
        return database

    def _holding(self, instance_id: str, binding_id: str) -> dict[str, tuple[Object, Object]]:
        database = self._find(instance_id)
        if not database or binding_id not in database.bindings:
            raise errors.ErrBindingDoesNotExist
        return database.bindings


def _checked(parameters: Object | None) -> Object:
    size = (parameters or {}).get("size", 1)
    if not isinstance(size, int) or size > LARGEST:
        raise errors.ErrInvalidParameters(f"there is room for a size of {LARGEST} at most")
    return parameters or {}


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def application(delay: float) -> Flask:
    # The library logs a traceback for ordinary answers, such as 410.
    quiet = logging.Logger("sample-broker", logging.CRITICAL)
    app, turn = Flask(__name__), threading.Lock()
    app.config["MAX_CONTENT_LENGTH"] = 2**20
    app.register_blueprint(api.get_blueprint(SampleBroker(delay), None, quiet))

    def in_turn(view: Any) -> Any:
        def locked(**arguments: str) -> Any:
            # Read first, so that a client that stalls holds up nobody else.
            request.get_data()
            with turn:
                return view(**arguments)

        return locked

    app.view_functions = {name: in_turn(view) for name, view in app.view_functions.items()}
    return app


def serve(host: str | None, port: int, delay: float) -> None:
    """Print the URL, then a line on standard error for each thing created or deleted."""
    host = host or "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise TenureError(
            f"cannot listen on {host}:{port}: {error}; choose another address for --listen"
        ) from None
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with listener:
        server = make_server(host, port, application(delay), threaded=True, fd=listener.fileno())
        print(
            f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", flush=True
        )
        server.serve_forever()
