"""An asyncio event loop that runs on simulated time and does no I/O."""

import asyncio
from collections import deque

from simulation.process import TICK


class Call:
    """A callback that has been scheduled, and may be cancelled."""

    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback, self.args, self.context = callback, args, context

    def cancel(self):
        self.callback = None


class Loop(asyncio.AbstractEventLoop):
    """One process's event loop. Its timers follow that process's clock, pauses and death.

    An exception in a callback is raised to whoever runs the world, where asyncio would log it.
    """

    def __init__(self, process):
        self._process = process
        self._ready = deque()
        self._tasks = {}

    def run(self, callback, *args):
        """Call `callback` on this loop, and then run everything that has become ready."""
        asyncio._set_running_loop(self)
        try:
            result, ready = callback(*args), self._ready
            while ready:
                call = ready.popleft()
                if call.callback and call.context is not None:
                    call.context.run(call.callback, *call.args)
                elif call.callback:
                    call.callback(*call.args)
            return result
        finally:
            asyncio._set_running_loop(None)

    def close(self):
        """Unwind every task now, or the garbage collector would do so in a later history."""
        while self._tasks:
            self.run(lambda: [task.cancel() for task in self._tasks])

    def time(self):
        return self._process.clock()

    def call_soon(self, callback, *args, context=None):
        self._ready.append(call := Call(callback, args, context))
        return call

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        call = Call(callback, args, context)
        self._process.later(max(delay, 0) / self._process.rate + TICK, self._ring, call)
        return call

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args, context=context)

    def _ring(self, call):
        if call.callback:
            self.run(self._ready.append, call)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        raise AssertionError(context)
