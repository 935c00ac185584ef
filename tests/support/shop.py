"""A user's view of the deployer, for tests."""

from support.catalog import Tenant
from support.waiting import until
from tenure.deployer import names
from tenure.deployer.names import CONFIGS, CONTROLLERS


class Shop(Tenant):
    """A namespace set up as the docs say, with a kubelet."""

    def deploy(self, replicas=2, **spec):
        template = {"metadata": {"labels": {"app": "web"}}, "spec": containers("v1")}
        return self.create(CONFIGS, "web", spec={"replicas": replicas, "template": template} | spec)

    def change(self, image):
        self.edit(CONFIGS, "web", template={"spec": containers(image)})

    def notes(self, version):
        return names.notes(self.get(CONTROLLERS, f"web-{version}") or {"metadata": {}})

    def reaches(self, version, phase):
        return until(lambda: self.notes(version).get(names.PHASE) == phase)

    def settles(self, **sizes):
        def now():
            return {
                rc["metadata"]["name"].replace("web-", "v"): rc["spec"]["replicas"]
                for rc in self.list(CONTROLLERS)
            }

        return until(lambda: now() == sizes)

    def condition(self, kind):
        conditions = self.get(CONFIGS, "web").get("status", {}).get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {})


def containers(image):
    return {"containers": [{"name": "web", "image": image, "env": [{"name": "A", "value": "1"}]}]}


def hook(script, policy="Abort"):
    return {
        "failurePolicy": policy,
        "execNewPod": {"containerName": "web", "command": ["sh", "-c", script]},
    }
