"""The objects that the cost benchmark creates. They are the same in every run."""

import random

from tenure.kube.resources import Object


def site(number: int) -> Object:
    """A site whose spec is 1 KiB as JSON."""
    settings = {
        f"SETTING_{n:02}": random.Random(number * 16 + n).randbytes(22).hex() for n in range(16)
    }
    spec = {"image": "example.com/web:1.0", "replicas": 2, "settings": settings}
    return {"metadata": {"name": f"site-{number}"}, "spec": spec}


def small_site(number: int) -> Object:
    return {"metadata": {"name": f"site-{number}"}, "spec": {"image": "web", "replicas": 2}}


def pod(number: int) -> Object:
    """A Pod that is served as about 6 kB of JSON. Its values are random, so no two are alike."""
    source = random.Random(number)

    def text(size: int) -> str:
        return source.randbytes(size // 2).hex()

    def container(name: str) -> Object:
        amounts = {"cpu": f"{source.randint(1, 999)}m", "memory": f"{source.randint(1, 999)}Mi"}
        return {
            "name": name,
            "image": f"example.com/{name}@sha256:{text(64)}",
            "env": [{"name": f"{name.upper()}_{n}", "value": text(24)} for n in range(6)],
            "ports": [{"name": name, "containerPort": source.randint(1024, 9999)}],
            "resources": {"requests": amounts, "limits": amounts},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": name}},
            "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings"}],
        }

    metadata = {"name": f"pod-{number}", "labels": {"app": text(12), "revision": text(10)}}
    metadata["annotations"] = {"example.com/checksum": text(64)}
    spec = {"containers": [container("web"), container("proxy")]}
    spec["volumes"] = [{"name": "settings", "configMap": {"name": text(12)}}]
    return {"metadata": metadata, "spec": spec}
