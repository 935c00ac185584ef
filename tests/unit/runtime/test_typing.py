"""mypy and pyright find each planted mistake in a user's operator, and nothing else."""

import os
import re
import subprocess
import sys

import pytest

from tenure.sandbox import binaries

OPERATOR = """
from dataclasses import dataclass
from typing import Any

import tenure

@dataclass
class Spec:
    size: int = 1

@dataclass
class Other:
    name: str = ""

Thing = tenure.CustomResource[Spec, Other]
manager = tenure.Manager("a")
things = manager.crd("Thing", "a.test/v1", spec=Spec, status=Other)
others = manager.cache("secrets", type=Other)

async def drop(obj: Thing, ctx: tenure.Context) -> None: ...

@manager.controller(things, finalizer=("a", drop), when=lambda a, b: a.spec.size != b.spec.size)
async def good(obj: Thing, ctx: tenure.Context) -> None:
    print(obj.spec.size + 1, obj.metadata.name.upper(), obj.status.name)
    print(obj.spec.sise)  # wrong
    print(obj.metadata.nmae)  # wrong
    ctx.requeue([])  # wrong
    print((await ctx.kube.list(things))[0].spec.size, (await ctx.kube.list("pods"))[0]["kind"])
    print((await ctx.kube.list(things))[0].spec.sise)  # wrong
    if (one := await ctx.kube.get(things, "a")) and (two := await ctx.kube.fresh(obj, things)):
        print(one.spec.sise)  # wrong
        print(two.spec.sise)  # wrong

@manager.controller("secrets")
def plain(obj: dict[str, Any], ctx: tenure.SyncContext) -> None:
    print(ctx.kube.apply(obj)["kind"], others.list()[0].name)
    print(others.list()[0].size)  # wrong
    ctx.kube.scale(obj, "3")  # wrong
    print(ctx.kube.list(things)[0].spec.size, ctx.kube.list("pods")[0]["kind"])
    print(ctx.kube.token("a").upper(), ctx.kube.token("a", with_expiry=True)[1].year)
    print(ctx.kube.list(things)[0].spec.sise)  # wrong
    if (one := ctx.kube.get(things, "a")) and (two := ctx.kube.fresh(obj, things)):
        print(one.spec.sise)  # wrong
        print(two.spec.sise)  # wrong

@manager.controller(others)  # wrong
async def unlike_its_cache(obj: Thing, ctx: tenure.Context) -> None: ...

@manager.controller("secrets", type=Other)  # wrong
async def unlike_its_type(obj: Spec, ctx: tenure.Context) -> None: ...

@manager.controller("secrets")  # wrong
async def without_a_type(obj: Spec, ctx: tenure.Context) -> None: ...

@manager.controller(things)  # wrong
def with_the_async_context(obj: Thing, ctx: tenure.Context) -> None: ...

@manager.validate(things)
async def check(obj: Thing, old: Thing | None) -> None: ...

@manager.validate(things)  # wrong
async def always_an_old_one(obj: Thing, old: Thing) -> None: ...

@manager.schedule("@daily")
async def nightly(ctx: tenure.Context) -> None: ...

@manager.schedule("@daily", each=things)  # wrong
async def for_the_wrong_kind(obj: Other, ctx: tenure.Context) -> None: ...
"""


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_planted_mistakes_are_found(checker, tmp_path, pytestconfig):
    (file := tmp_path / "operator_.py").write_text(OPERATOR)
    cache = f"--cache-dir={pytestconfig.rootpath / '.mypy_cache'}"
    command, env = [sys.executable, "-m", "mypy", "--strict", cache], os.environ
    if checker == "pyright":
        folder = binaries.install("pyright")
        command = [folder / "pyright", "--pythonpath", sys.executable]
        env = env | {"PATH": f"{folder}:{env['PATH']}"}
    output = subprocess.run([*command, file], capture_output=True, text=True, env=env, cwd=tmp_path)
    found = {int(line) for line in re.findall(r"operator_.py:(\d+):.* error", output.stdout)}
    wrong = {n for n, line in enumerate(OPERATOR.split("\n"), 1) if line.endswith("# wrong")}
    assert found == wrong, output.stdout + output.stderr
