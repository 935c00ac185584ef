"""Asking a cluster, through access reviews, what each candidate may do to its lock."""

import asyncio
from dataclasses import astuple, replace

from tenure.election.lock.formats import KINDS
from tenure.inspection.evidence import Access
from tenure.inspection.sources.live.cluster import AT_ONCE, Cluster, describe_failure
from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.resources import Resource

# The namespaced form, which the admin of a single namespace may use too. Nothing is stored.
REVIEWS = Resource(
    "authorization.k8s.io", "v1", "localsubjectaccessreviews", "LocalSubjectAccessReview"
)
MOST_REVIEWS = 300


async def review_access(cluster: Cluster, questions: set[Access]) -> None:
    """Store each answer in the evidence, or a gap where the cluster gives no answer."""
    evidence = cluster.evidence
    slots = asyncio.Semaphore(AT_ONCE)

    left = MOST_REVIEWS

    async def ask(access: Access) -> None:
        nonlocal left
        # Some electors renew with a patch.
        verbs = ("update", "patch") if access.verb == "update" else (access.verb,)
        if (left := left - 1) < 0:
            return
        try:
            async with slots:
                evidence.allowed[access] = await _may_any(cluster.client, access, verbs)
        except KubeError as error:
            cause = describe_failure(error, f"create {REVIEWS.plural}")
            message = f"cannot check the candidates' rights in {access.namespace}: {cause}"
            evidence.gap(message, hides_elections=False)

    # Most roles name no object, so one answer for a resource settles all its locks.
    ordered = sorted(questions, key=astuple)
    await asyncio.gather(*map(ask, dict.fromkeys(replace(each, name="") for each in ordered)))
    wide = {each: evidence.allowed.get(replace(each, name="")) for each in ordered if each.name}
    evidence.allowed |= {each: True for each, allowed in wide.items() if allowed}
    await asyncio.gather(*(ask(each) for each, allowed in wide.items() if allowed is False))
    if left < 0:
        message = f"only {MOST_REVIEWS} of the candidates' rights were checked; narrow it with -n"
        evidence.gap(message, hides_elections=False)


async def _may_any(client: Client, access: Access, verbs: tuple[str, ...]) -> bool:
    home = access.user.split(":")[2]
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"]
    for verb in verbs:
        attributes = {
            "namespace": access.namespace,
            "verb": verb,
            "group": KINDS[access.resource][0].resource.group,
            "resource": access.resource,
            "name": access.name,
        }
        body = {
            "apiVersion": REVIEWS.api_version,
            "kind": REVIEWS.kind,
            "metadata": {"namespace": access.namespace},
            "spec": {"user": access.user, "groups": groups, "resourceAttributes": attributes},
        }
        answer = await client.request("POST", REVIEWS.path(access.namespace), body=body)
        if (answer.get("status") or {}).get("allowed"):
            return True
    return False
