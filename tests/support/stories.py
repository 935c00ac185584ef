"""Stories about the built-in controllers. Each yields `explore`'s manager and story."""

import argparse
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from support.broker import Broker
from tenure import controllers
from tenure.catalog.api import kinds
from tenure.deployer.names import CONFIGS


def builder(*flags):
    controllers.add_controller_flags(parser := argparse.ArgumentParser())
    return partial(controllers.build, parser.parse_args(flags))


def new(resource, name, **spec):
    names = {"apiVersion": resource.api_version, "kind": resource.kind}
    return names | {"metadata": {"name": name}, "spec": spec}


@contextmanager
def catalog():
    """Register a broker, provision, bind, unbind and deprovision."""
    broker = Broker("db")
    plan = {"serviceClassExternalName": "db", "servicePlanExternalName": "small"}
    instance = new(kinds.INSTANCES, "orders", **plan)
    binding = new(kinds.BINDINGS, "app", instanceRef={"name": "orders"})

    def story(trial):
        broker.instances, broker.bindings = {}, {}
        trial.outside(SimpleNamespace(instances=broker.instances, bindings=broker.bindings))
        for obj in (new(kinds.NAMESPACED.brokers, "db", url=broker.url), instance, binding):
            trial.apply(obj)
            trial.settle()
        trial.delete(binding)
        trial.settle()
        trial.delete(instance)

    try:
        yield builder("--allow-local-brokers", "--trust-all-users", "--broker-retry=10ms"), story
    finally:
        broker.close()


@contextmanager
def deployer():
    """Roll out, with the story as the deployer pod, and then change the template."""

    def config(image):
        pod = {"containers": [{"name": "web", "image": image}]}
        template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
        return new(CONFIGS, "web", replicas=1, template=template)

    def story(trial):
        trial.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "deployer"}}
        )
        trial.apply(config("v1"))
        trial.settle()
        pod = trial.get("pods", "web-1-deploy")
        trial.patch(trial.get("replicationcontrollers", "web-1"), {"spec": {"replicas": 1}})
        trial.patch(pod, {"status": {"phase": "Succeeded"}}, subresource="status")
        trial.settle()
        trial.apply(config("v2"))

    yield builder("--controllers=deployer", "--deployer-image=tenure"), story
