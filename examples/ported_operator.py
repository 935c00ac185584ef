"""kopf_operator.py, ported to Tenure. It keeps its hand-written CRD and its plain functions.

    python examples/ported_operator.py manifests --crds | kubectl apply -f -
    python examples/ported_operator.py

It takes over kopf's finalizer, so that objects which kopf has handled can still be deleted.
"""

from pathlib import Path

import yaml

import tenure

GRANTS = "grants.example.com/v1"

manager = tenure.Manager("grant-operator")
manager.include(yaml.safe_load(Path(__file__).with_name("grant_crd.yaml").read_bytes()))
manager.needs(f"{GRANTS}/status", "patch")


def revoke(obj, ctx):
    ctx.log.info("revoking the access of %s", obj["spec"]["user"])


@manager.controller(
    GRANTS, when="generation", finalizer=("kopf.zalando.org/KopfFinalizerMarker", revoke)
)
def grant(obj, ctx):
    user = obj["spec"]["user"]
    # Unlike a kopf handler, this is also called for every object when a replica takes over.
    if obj.get("status", {}).get("grantedTo") != user:
        ctx.log.info("granting access to %s", user)
        ctx.kube.patch(obj, {"status": {"grantedTo": user}}, subresource="status")


if __name__ == "__main__":
    manager.main()
