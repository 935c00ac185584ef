"""Writing a new operator's files."""

import keyword
import os
import re
from importlib.util import find_spec
from pathlib import Path

import jinja2

from tenure.errors import TenureError
from tenure.scaffold.wheel import own_wheel

# For each template, the file that it becomes.
FILES = {
    "operator.py": "{module}.py",
    "test.py": "test_{module}.py",
    "pyproject.toml": "pyproject.toml",
    "Containerfile": "Containerfile",
    "README.md": "README.md",
    "dockerignore": ".dockerignore",
    "gitignore": ".gitignore",
}


def write_project(folder: Path) -> None:
    """The folder's name is that of the project, of its lock and of its pods."""
    module = _module_for(name := Path(os.path.abspath(folder)).name)
    wheel, content = own_wheel()
    files = {f"vendor/{wheel}": content}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tenure.scaffold"), keep_trailing_newline=True
    )
    for template, path in FILES.items():
        text = templates.get_template(f"{template}.j2").render(
            name=name, module=module, wheel=wheel
        )
        files[path.format(module=module)] = text.encode()
    if taken := [path for path in files if os.path.lexists(folder / path)]:
        raise TenureError(f"{folder} has {taken[0]} already; choose a new folder")
    try:
        (folder / "vendor").mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            (folder / path).write_bytes(data)
    except OSError as error:
        raise TenureError(f"cannot write to {folder}: {error.strerror}; choose another") from None


def _module_for(name: str) -> str:
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,48}[a-z0-9])?", name):
        raise TenureError(
            f"{name[:60]!r} cannot name a Deployment; use up to 50 of a-z, 0-9 and '-', and begin "
            "with a letter, as in my-operator"
        )
    module = name.replace("-", "_")
    # A mere folder of that name has no origin.
    if keyword.iskeyword(module) or ((found := find_spec(module)) and found.origin):
        raise TenureError(f"Python has a {module} already; choose another name, such as my-{name}")
    return module
