"""A Helm chart, made from the same objects as the plain manifests.

The objects are built with marks where a value belongs. They are written as YAML, and each mark then
gives way to a template's action. Values are inserted as JSON, which needs no indentation.
"""

import copy
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.manifests.objects import to_yaml
from tenure.manifests.workload import Program, on_every_master, spread

# The namespace to build the objects for.
RELEASE_NAMESPACE = "helm-release-namespace"
VALUE, ITEMS = "helm-value.", "helm-items."
IMAGE = """\
{{- define "%s.image" -}}
{{- $image := .Values.image -}}
{{- if kindIs "string" $image -}}
{{- $image | toJson -}}
{{- else -}}
{{- $name := required "no image was named; set image.repository" $image.repository -}}
{{- if kindIs "float64" $image.tag -}}
{{- fail "image.tag is a number, so 1.10 would mean 1.1; put it in quotes" -}}
{{- end -}}
{{- $tag := $image.tag | default "" | toString -}}
{{- $joint := ternary "" ":" (or (empty $tag) (hasPrefix "@" $tag)) -}}
{{- print $name $joint $tag | toJson -}}
{{- end -}}
{{- end -}}
"""
STAMP = "# The command 'manifests --helm' wrote this file, with the checksum {}.\n"


def chart(
    program: Program, replicas: int | None, kept: Sequence[Object], others: Sequence[Object]
) -> dict[str, str]:
    """Return each file's text. An uninstall leaves the `kept` objects in the cluster."""
    app, (daemons,) = program.app, on_every_master(RELEASE_NAMESPACE, program)
    pod, image = daemons["spec"]["template"]["spec"], _split(program.image or "")
    values: Object = {"image": image, "replicaCount": replicas}
    values |= {"resources": pod["containers"][0]["resources"], "env": [], "envFrom": []}
    values |= {"imagePullSecrets": [], "nodeSelector": pod["nodeSelector"], "tolerations": []}
    values |= {"serviceAccount": {"annotations": {}}}
    about = {"apiVersion": "v2", "name": app, "version": "0.1.0", "kubeVersion": ">=1.30.0-0"}

    deployment, budget = spread(RELEASE_NAMESPACE, program, 1)
    deployment["spec"]["replicas"] = f"{VALUE}replicaCount"
    workload = '{{- if kindIs "invalid" .Values.replicaCount }}\n'
    workload += _template([_with_values(daemons)], app) + "{{- else }}\n"
    workload += _template([_with_values(deployment), budget], app) + "{{- end }}\n"

    kept, others = copy.deepcopy(kept), copy.deepcopy(others)
    for each in kept:
        each["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
    for each in others:
        if (each["kind"], each["metadata"]["name"]) == ("ServiceAccount", app):
            each["metadata"]["annotations"] = f"{VALUE}serviceAccount.annotations"
    return {
        "Chart.yaml": _document(about | ({"appVersion": image["tag"]} if image["tag"] else {})),
        "values.yaml": "# With a replicaCount of null, a replica runs on each control-plane node.\n"
        + _document(values),
        "templates/_image.tpl": IMAGE % app,
        # Helm never upgrades what is in a chart's crds folder.
        "templates/definitions.yaml": _template(kept, app),
        "templates/objects.yaml": _template(others, app),
        "templates/workload.yaml": workload,
    }


def write(folder: Path, files: dict[str, str]) -> None:
    """Replace the files of an earlier run, unless somebody has edited one. Any others stay."""
    try:
        for path in filter(Path.exists, (folder / name for name in files)):
            text = path.read_text("utf-8", "replace")
            if text != _stamped(text.partition("\n")[2]):
                raise TenureError(
                    f"{path} is not as this command wrote it, and would be lost; keep your values "
                    "in a file of their own and delete this one, or give another folder"
                )
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(_stamped(text), "utf-8")
    except OSError as error:
        raise TenureError(
            f"cannot write a chart to {folder}: {error.strerror}; give another folder"
        ) from None


def _stamped(text: str) -> str:
    return STAMP.format(hashlib.sha256(text.encode()).hexdigest()[:12]) + text


def _split(image: str) -> Object:
    """A digest stays with the tag, so that a new tag does not run the old digest."""
    parts = re.fullmatch(r"([^@]*?)(?::([^:/@]+))?(@.*)?", image)
    assert parts
    return {"repository": parts[1], "tag": (parts[2] or "") + (parts[3] or "")}


def _with_values(workload: Object) -> Object:
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    container |= {name: VALUE + name for name in ("image", "resources", "envFrom")}
    pod |= {name: VALUE + name for name in ("nodeSelector", "imagePullSecrets")}
    container["env"].append(f"{ITEMS}env")
    pod["tolerations"] = [*pod.get("tolerations", ()), f"{ITEMS}tolerations"]
    return workload


def _document(fields: Object) -> str:
    return to_yaml([fields]).removeprefix("---\n")


def _template(objects: Sequence[Object], app: str) -> str:
    # A namespace such as 123 or no would not be a string without the quotes.
    text = to_yaml(objects, quoted=RELEASE_NAMESPACE).replace("{{", "{{`{{`}}")
    text = text.replace(RELEASE_NAMESPACE, "{{ .Release.Namespace }}")
    text = text.replace(f"{VALUE}image\n", f'{{{{ include "{app}.image" . }}}}\n')
    text = re.sub(rf"{VALUE}(\S+)", r"{{ toJson .Values.\1 }}", text)
    items = r"\1{{- range .Values.\2 }}\n\1- {{ toJson . }}\n\1{{- end }}"
    return re.sub(rf"( +)- {ITEMS}(\S+)", items, text)
