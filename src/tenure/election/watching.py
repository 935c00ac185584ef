"""Keeping a watch on one lock object open."""

import asyncio
import random
from collections.abc import Callable

from tenure.election import clock
from tenure.election.locks import LockObject
from tenure.election.machine import Elector
from tenure.election.report import Report, explain
from tenure.kube.errors import ApiError, KubeError


async def keep_watching(
    part: LockObject, index: int, elector: Elector, report: Report, advance: Callable[[], None]
) -> None:
    timings = elector.timings
    while True:
        opened_at, pause = clock.now(), min(timings.retry, 5) * random.uniform(0.5, 1)
        try:
            async with part.watch() as events:
                elector.watch_changed(index, watching=True)
                async for kind, body in events:
                    if kind == "DELETED":
                        elector.watched_deletion(clock.now(), index, part.decode(body).uid)
                    elif kind != "BOOKMARK":
                        report.seen(snapshot := part.decode(body))
                        elector.watched(clock.now(), index, snapshot)
                    advance()
        except KubeError as error:
            if isinstance(error, ApiError) and error.status == 403:
                pause = 4 * timings.lease
                report.once(f"polling, which is slower: {explain(error, part)}")
            elif isinstance(error, ApiError) and error.retry_after:
                pause = max(pause, min(error.retry_after, timings.lease))
        elector.watch_changed(index, watching=False)
        advance()
        await asyncio.sleep(opened_at + pause - clock.now())
