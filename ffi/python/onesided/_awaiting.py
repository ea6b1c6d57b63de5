"""Awaiting requests under asyncio. All that wait on one event loop share one descriptor."""

import asyncio

from ._native import Request, _Bell


class Waiters:
    """The tasks of one loop that wait for a request."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _Bell()
        self.count = 0
        self.rung = asyncio.Event()
        loop.add_reader(self.bell.fileno(), self.wake)

    def wake(self) -> None:
        self.bell.silence()
        self.rung.set()
        self.rung.clear()


by_loop: dict[asyncio.AbstractEventLoop, Waiters] = {}


async def finished(request: Request) -> None:
    if request.test():
        return
    loop = asyncio.get_running_loop()
    if loop not in by_loop:
        by_loop[loop] = Waiters(loop)
    waiters = by_loop[loop]
    waiters.count += 1
    try:
        while not request._poll(waiters.bell):
            await waiters.rung.wait()
    finally:
        waiters.count -= 1
        if waiters.count == 0:
            del by_loop[loop]
            loop.remove_reader(waiters.bell.fileno())
        # A traceback that keeps this frame must not keep the descriptor.
        del waiters
