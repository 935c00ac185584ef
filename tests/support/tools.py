"""The real Helm and kustomize."""

import json
import os
import subprocess

from tenure.sandbox import binaries


def _run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def helm(chart, *args, kubeconfig=os.devnull, major=4):
    """Helm keeps its own files beside the `chart`."""
    homes = {
        f"HELM_{each}_HOME": str(chart.parent / "helm") for each in ("CACHE", "CONFIG", "DATA")
    }
    program = binaries.install(f"kubernetes-helm {major}.*") / "helm"
    return _run(
        program, *args, env=homes | {"KUBECONFIG": str(kubeconfig), "HOME": str(chart.parent)}
    )


def kustomized(text, folder, namespace, image, new_image):
    (folder / "base.yaml").write_text(text)
    name, tag = new_image.split(":")
    images = [{"name": image.split(":")[0], "newName": name, "newTag": tag}]
    overlay = {"resources": ["base.yaml"], "namespace": namespace, "images": images}
    (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    return _run(binaries.install("kustomize 5.*") / "kustomize", "build", folder)
