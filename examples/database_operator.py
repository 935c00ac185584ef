"""Gives each Database a Secret to log in with, and a line in its namespace's directory.

    python database_operator.py manifests --crds | kubectl apply -f -
    python database_operator.py --webhook-listen 127.0.0.1:9443

The directory is the ConfigMap `databases`. It stands for whatever an operator makes that the
garbage collector cannot remove, which is what a finalizer is for.
"""

import base64
import secrets
from typing import Annotated

import msgspec

import tenure

DIRECTORY = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "databases"}}


class Spec(msgspec.Struct, rename="camel"):
    """A database, with one user."""

    user: Annotated[str, msgspec.Meta(min_length=1, description="Who logs in.")]
    size_gb: Annotated[int, msgspec.Meta(ge=1)] = 10


class Status(msgspec.Struct, rename="camel"):
    conditions: list[tenure.Condition] = []
    last_backup: str | None = None


Database = tenure.CustomResource[Spec, Status]

manager = tenure.Manager("database-operator")
databases = manager.crd(
    "Database",
    "example.com/v1",
    spec=Spec,
    status=Status,
    short_names=["db"],
    columns={"Size": ".spec.sizeGb", "Ready": '.status.conditions[?(@.type=="Ready")].status'},
    rules={"self.spec.user != 'root'": "the user cannot be root"},
)
manager.needs("configmaps", "get", "create", "patch", names=["databases"])


async def drop(db: Database, ctx: tenure.Context) -> None:
    if directory := await ctx.kube.get("configmaps", "databases"):
        await ctx.kube.patch(directory, {"data": {db.metadata.name: None}})


@manager.controller(databases, owns=["secrets"], finalizer=("example.com/db", drop), timeout="2m")
async def reconcile(db: Database, ctx: tenure.Context) -> None:
    name = db.metadata.name
    # Read from the server, so that a new leader finds the password that the last one chose.
    found = await ctx.kube.get("secrets", name) or {}
    password = found.get("data", {}).get("password") or encode(secrets.token_urlsafe())
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    login = {"user": encode(db.spec.user), "password": password}
    await ctx.kube.apply(secret | {"data": login}, owner=db)

    directory = await ctx.kube.get("configmaps", "databases") or await ctx.kube.apply(DIRECTORY)
    await ctx.kube.patch(directory, {"data": {name: f"{db.spec.size_gb} GB"}})

    message = f"the login is in the Secret {name}"
    generation = db.metadata.generation
    tenure.set_condition(db.status, "Ready", True, "Provisioned", message, generation=generation)
    await ctx.kube.set_status(db, db.status)


@manager.validate(databases)
async def check(db: Database, old: Database | None) -> None:
    if old and db.spec.size_gb < old.spec.size_gb:
        raise tenure.PermanentError("a database cannot shrink")


@manager.schedule("0 3 * * *", each=databases, timezone="Europe/Berlin")
async def backup(db: Database, ctx: tenure.Context) -> None:
    ctx.log.info("backing up")
    db.status.last_backup = ctx.slot.isoformat()
    await ctx.kube.set_status(db, db.status)


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


if __name__ == "__main__":
    manager.main()
