"""From what a manager has declared to the objects that install it."""

from dataclasses import replace

from tenure.kube.resources import CRDS, Object
from tenure.manifests import helm, workload
from tenure.manifests.crds import fitted
from tenure.manifests.objects import POLICY_KINDS
from tenure.manifests.operator import Operator
from tenure.runtime.program.rights import rights
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.types import custom
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.configurations import Address


def crds(declarations: Declarations, address: Address | None = None) -> list[Object]:
    """Without the webhooks' `address`, a CRD has no conversion until a manager registers one."""
    found = []
    for name, versions in declarations.versions.items():
        crd = fitted(custom.merged(versions))
        if address and name in declarations.converted:
            crd["spec"]["conversion"] = configurations.conversion(address)
        found.append(crd)
    return found + [each for each in declarations.included if each["kind"] == CRDS.kind]


def policies(declarations: Declarations) -> list[Object]:
    """The included admission policies, without which the CRDs may not be safe to serve."""
    return [each for each in declarations.included if each["kind"] in POLICY_KINDS]


def describe(
    declarations: Declarations, program: workload.Program, namespace: str, home: str, lock: str
) -> Operator:
    """The pods run in `namespace`, and the Lease `lock` is in `home`."""
    app, before, after = program.app, list(declarations.included), []
    # Helm applies on the server, where a null is no way to remove a field.
    in_chart = namespace == helm.RELEASE_NAMESPACE
    address = (configurations.behind_service if in_chart else configurations.in_manifests)(
        app, namespace
    )
    if declarations.has_webhooks:
        name = configurations.configuration_name(app, home)
        program = replace(program, webhooks=True, configuration=name)
        before.append(workload.service(namespace, app, configurations.service_name(app)))
        admissions, watched = declarations.admissions, declarations.namespaces
        made = configurations.configurations(admissions, app, home, watched, address)
        after = [configuration for _, configuration in made]
        if watched and made:
            after = [*configurations.confinement(app, name), *after]
    before = [each for each in before if each["kind"] != CRDS.kind]
    granted = rights(declarations, home, lock, mounted=bool(program.certificate))
    defined, shards = crds(declarations, address), declarations.shards
    return Operator(program, namespace, home, lock, granted, defined, before, after, shards)
