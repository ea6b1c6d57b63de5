"""Awaiting requests under asyncio. All that wait on one event loop share one descriptor."""

import asyncio
import os

from ._native import Agent, Request, _Bell, _Pending


class Waiters:
    """The tasks of one loop that wait for a request."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell, self.process = _Bell(), os.getpid()
        self.by_request: dict[int, set[asyncio.Future[None]]] = {}
        loop.add_reader(self.bell.fileno(), self.wake)

    def wake(self) -> None:
        for key in self.bell.answer():
            for rung in self.by_request.get(key, ()):
                if not rung.done():
                    rung.set_result(None)


by_loop: dict[asyncio.AbstractEventLoop, Waiters] = {}


async def finished(request: Request | _Pending) -> None:
    if request.test():
        return
    loop, key = asyncio.get_running_loop(), id(request)
    if loop not in by_loop:
        by_loop[loop] = Waiters(loop)
    waiters, rung = by_loop[loop], loop.create_future()
    futures = waiters.by_request.setdefault(key, set())
    try:
        while not request._poll(waiters.bell, key):
            futures.discard(rung)
            futures.add(rung := loop.create_future())
            await rung
    finally:
        futures.discard(rung)
        if not futures:
            del waiters.by_request[key]
        # A forked child shares the loop's selector with its parent, who still listens.
        if not waiters.by_request and waiters.process == os.getpid():
            del by_loop[loop]
            loop.remove_reader(waiters.bell.fileno())
        # A traceback that keeps this frame must not keep the descriptor.
        del waiters


async def notifications(agent: Agent) -> list[tuple[str, bytes]]:
    """Nothing is awaited once they are taken, so a task that is cancelled loses none."""
    while not (taken := agent.notifications()):
        await finished(agent._notified())
    return taken
