"""Gives each Database a Secret to log in with, and a line in its namespace's directory.

    kubectl apply -f examples/database_crd.yaml
    python examples/database_operator.py        # as many times as you like; one of them leads

The directory is the ConfigMap `databases`. It stands for whatever an operator makes that the
garbage collector cannot remove, which is what a finalizer is for.
"""

import base64
import secrets

import tenure

DIRECTORY = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "databases"}}

manager = tenure.Manager(lock="database-operator")


async def drop(db, ctx):
    if directory := await ctx.kube.get("configmaps", "databases"):
        await ctx.kube.patch(directory, {"data": {db["metadata"]["name"]: None}})


@manager.controller(
    "databases.example.com/v1", owns=["secrets"], finalizer=("example.com/db", drop)
)
async def reconcile(db, ctx):
    name, user = db["metadata"]["name"], db["spec"]["user"]
    # Read from the server, so a new leader finds the password that the last one chose.
    found = await ctx.kube.get("secrets", name)
    if found and not owns(db, found):
        await report(db, ctx, False, "NameTaken", f"the Secret {name} is not this Database's")
        ctx.requeue("30s")
        return

    password = (found or {}).get("data", {}).get("password") or encode(secrets.token_urlsafe())
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    await ctx.kube.apply(secret | {"data": {"user": encode(user), "password": password}}, owner=db)
    await ctx.kube.patch(await ctx.kube.apply(DIRECTORY), {"data": {name: user}})
    await report(db, ctx, True, "Provisioned", f"the login is in the Secret {name}")


async def report(db, ctx, ready, reason, message):
    status, generation = db.get("status", {}), db["metadata"]["generation"]
    before = list(status.get("conditions", []))
    tenure.set_condition(status, "Ready", ready, reason, message, generation=generation)
    if status["conditions"] != before:
        await ctx.kube.set_status(db, status)
        ctx.event(db, reason, message, warning=not ready)


def owns(db, obj):
    owners = obj["metadata"].get("ownerReferences", [])
    return any(owner["uid"] == db["metadata"]["uid"] for owner in owners)


def encode(text):
    return base64.b64encode(text.encode()).decode()


if __name__ == "__main__":
    manager.main()
