"""Saying in one line where a task and its threads are waiting."""

import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

SHOWN = 4
# The runtime's frames are the same for every reconcile, and asyncio's say nothing of the cause.
PLUMBING = (
    str(Path(asyncio.__file__).parent),
    *(str(Path(__file__).parents[1] / folder) for folder in ("controller", "context")),
)


def where(task: asyncio.Task[Any] | None, threads: list[int]) -> str:
    places = [f"at {_describe(_awaited(task))}"] if task else []
    running = sys._current_frames()  # noqa: SLF001
    places += [f"in a thread at {_describe(_callers(running.get(each)))}" for each in threads]
    return ", and ".join(places) or "for a free thread"


def _awaited(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """`Task.get_stack` gives only the outermost frame of a suspended task."""
    step: Any = task.get_coro()
    while frame := getattr(step, "cr_frame", None):
        yield frame
        step = step.cr_await


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return reversed(frames)


def _describe(frames: Iterator[FrameType]) -> str:
    steps = [
        f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"
        for frame in frames
        if not frame.f_code.co_filename.startswith(PLUMBING)
    ]
    return " > ".join(steps if len(steps) <= SHOWN + 1 else [steps[0], "...", *steps[-SHOWN:]])
