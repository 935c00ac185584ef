"""How long a `Trial` and an `explore` take, and whether repaired operators always pass."""

import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.report import median_and_worst, progress, ratio, table
from tenure.sandbox import Sandbox
from tenure.testing import Trial, explore

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import published_bugs, stories, things

TRIALS = 20


def ten_writes():
    manager, cache = things.declare()

    @manager.controller(cache)
    async def reconcile(obj, ctx):
        for number in range(9):
            await ctx.kube.apply(things.config(f"c-{number}"), owner=obj)
        await ctx.kube.patch(obj, {"status": {"size": 1}}, subresource="status")

    return manager


def one_object(sandbox: Sandbox) -> None:
    with Trial(partial(published_bugs.certificate_that_stays_missing, True), sandbox) as trial:
        trial.apply(things.thing())
        trial.settle()


def with_kubectl(sandbox: Sandbox) -> None:
    sandbox.kubectl("create", "namespace", f"plain-{time.monotonic_ns()}")


def timed(call, *args, **options) -> tuple[float, object]:
    began = time.monotonic()
    result = call(*args, **options)
    return time.monotonic() - began, result


def run(trials: int) -> None:
    with Sandbox() as sandbox:
        one_object(sandbox)
        peer = [timed(with_kubectl, sandbox)[0] for _ in range(trials)]
        seconds = [timed(one_object, sandbox)[0] for _ in range(trials)]
        rows = [["`kubectl create namespace`", "", str(trials), *median_and_worst(peer), "1.0"]]
        rows.append(["A `Trial` with one object", "", str(trials), *median_and_worst(seconds)])
        rows[-1].append(ratio(seconds, peer))

        def add(name: str, times: int, build, story) -> None:
            """A run that finds a difference raises, and so ends the benchmark."""
            progress(name)
            runs = [timed(explore, build, sandbox, story) for _ in range(times)]
            taken, cases = [each for each, _ in runs], sum(map(len, vars(runs[0][1]).values()))
            rows.append(
                [name, str(cases), str(times), *median_and_worst(taken), ratio(taken, peer)]
            )

        add("A story of ten writes", min(trials, 3), ten_writes, published_bugs.create)
        for build, story, _, _ in published_bugs.BUGS:
            add(f"`{build.__name__}`, repaired", trials, partial(build, True), story)
        for built_in in (stories.catalog, stories.deployer):
            with built_in() as (build, story):
                add(f"The {built_in.__name__}", 1, build, story)
    print(table(["Run", "Cases", "Runs", "Median", "Worst", "Times kubectl's"], rows))
