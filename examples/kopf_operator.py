"""An ordinary kopf operator, with no leader election of its own. Run this on every replica:

    kubectl apply -f examples/grant_crd.yaml
    tenure run --lock default/kopf-operator -- \\
        kopf run --standalone --namespace default examples/kopf_operator.py

`--standalone` turns off kopf's peering, since only the leader's kopf is running.
"""

import kopf


@kopf.on.create("example.com", "v1", "grants")
@kopf.on.update("example.com", "v1", "grants")
def grant(spec, patch, logger, **_):
    logger.info("granting access to %s", spec["user"])
    patch.status["grantedTo"] = spec["user"]


@kopf.on.delete("example.com", "v1", "grants")
def revoke(spec, logger, **_):
    logger.info("revoking the access of %s", spec["user"])
