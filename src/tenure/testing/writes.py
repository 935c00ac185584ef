"""What a trial records of each write, and where in the operator it came from."""

import asyncio
import inspect
import sysconfig
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tenure
from tenure.kube.client import APPLY_PATCH
from tenure.runtime.probe import FINALIZER_FILE, waiting_frame

VERBS = {"POST": "create", "PUT": "replace", "PATCH": "patch", "DELETE": "delete"}
UNKNOWN = ("tenure", 0, "")
# A write's place is the nearest frame outside these folders.
PLUMBING = (
    *(f"{Path(tenure.__file__).parent / name}/" for name in ("runtime", "kube", "testing")),
    f"{sysconfig.get_path('stdlib')}/asyncio/",
)


@dataclass
class Write:
    """One write of the operator's to the cluster, or one call that changed a fake."""

    # create, apply, patch, replace or delete. For a fake, the name of the method.
    verb: str
    # A plural such as `secrets`, followed by any subresource. For a fake, the name of its class.
    resource: str
    name: str
    body: Any
    file: str
    line: int
    # False if the object was already as the write wanted it.
    changed: bool = True
    # Whether a conflict would reach the operator's code. `ctx.kube` sends most writes again.
    may_conflict: bool = False

    @property
    def site(self) -> str:
        """What identifies the write across runs, in which names may be random."""
        return f"{self.verb}:{self.resource}:{Path(self.file).name}:{self.line}"

    def __str__(self) -> str:
        what = " ".join(filter(None, [self.verb, self.resource, self.name]))
        mine = self.file == FINALIZER_FILE
        return (
            f"{what}, for the controller's finalizer"
            if mine
            else f"{what}, at {self.file}:{self.line}"
        )


def caller() -> tuple[str, int]:
    """The file and line in the operator that the running write comes from."""
    for frame, line in traceback.walk_stack(waiting_frame.get() or inspect.currentframe()):
        if (file := frame.f_code.co_filename) == asyncio.events.__file__:
            # The frames from here on are the event loop's, so the write is a task of its own.
            task = asyncio.current_task()
            origin = getattr(task and task.get_coro(), "cr_origin", None) or [UNKNOWN]
            return origin[0][0], origin[0][1]
        if file == FINALIZER_FILE or not file.startswith(PLUMBING):
            return file, line
    return UNKNOWN[:2]


def describe(method: str, path: str, content_type: str, body: Any) -> Write:
    steps = [unquote(step) for step in path.split("/")[1:]]
    steps = steps[2:] if steps[0] == "api" else steps[3:]
    if steps[:1] == ["namespaces"] and steps[2:] not in ([], ["status"], ["finalize"]):
        steps = steps[2:]
    resource, name = "/".join(steps[:1] + steps[2:]) or path, "".join(steps[1:2])
    verb = "apply" if content_type == APPLY_PATCH else VERBS.get(method, method.lower())
    return Write(verb, resource, name, body, *caller())
