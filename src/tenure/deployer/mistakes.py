"""Finding what is misspelt in a config, outside the pod template that the API server checks."""

from collections.abc import Iterator

from tenure import Object
from tenure.deployer import names
from tenure.deployer.crd import SPEC
from tenure.deployer.obstacles import LONGEST

TRIGGERS = ("ConfigChange", "ImageChange")


def mistake_in(config: Object) -> str:
    """Say what a rollout of this config would silently ignore, if anything."""
    found = [*_unknown_fields(config["spec"], SPEC, "spec"), *_unknown_names(config)]
    return f"{', '.join(found)[:LONGEST]}; correct the config" if found else ""


def _unknown_fields(value: object, schema: Object, path: str) -> Iterator[str]:
    if isinstance(value, list) and "items" in schema:
        for index, each in enumerate(value):
            yield from _unknown_fields(each, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and "properties" in schema and path != "spec.template":
        for key, each in value.items():
            if key in schema["properties"]:
                yield from _unknown_fields(each, schema["properties"][key], f"{path}.{key}")
            else:
                yield f'unknown field "{path}.{key}"'


def _unknown_names(config: Object) -> Iterator[str]:
    for trigger in config["spec"].get("triggers") or []:
        if trigger.get("type") not in TRIGGERS:
            yield f'unknown trigger type "{trigger.get("type", "")}"'
    # Nothing has checked the types inside a template yet.
    listed = config["spec"]["template"]["spec"].get("volumes")
    volumes = listed if isinstance(listed, list) else []
    known = [each.get("name") for each in volumes if isinstance(each, dict)]
    for when in names.HOOKS:
        action = (names.parameters_of(config).get(when) or {}).get("execNewPod") or {}
        for name in action.get("volumes") or []:
            if name not in known:
                yield f'unknown volume "{name}" in the {when} hook'
