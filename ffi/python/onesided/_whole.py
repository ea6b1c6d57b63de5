"""Calls that happen wholly or not at all.

Python looks for signals as soon as a native function returns, so Ctrl-C would seem to come from a
call that has in fact succeeded, and repeating that would do it twice. It does not look after a
subscript, nor after a return from Python code. So each call that changes something is made by
those two, and a late Ctrl-C is raised by what follows it.

The same wrapper sees every exception of a collective call, also one for a missing argument. Unless
the call has joined the other ranks by then, it joins them with a refusal.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._native import Agent, Array, Epoch, Map, Peer, Remote, Transfer, Window, World

P = ParamSpec("P")
T = TypeVar("T")
Refuse = Callable[[tuple[Any, ...], str], None]

COLLECTIVE = {
    World: "allgather allgatherv allocate allocate_shared allreduce alltoall alltoallv array "
    "barrier broadcast dynamic expose finalize gather gatherv map reduce scan",
    Array: "free sync",
    Window: "fence free",
    Epoch: "close",
}
CHANGES = {
    Agent: "notifications wait_notifications",
    Map: "free insert remove sync update",
    Peer: "notify",
    Transfer: "post",
}
WRITES = ("accumulate", "compare_and_swap", "fetch", "notify", "put", "scatter")


def whole(function: Callable[P, T], refuse: Refuse | None = None) -> Callable[P, T]:
    native = _native._Call(function, refuse)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        return native[arguments, keywords]

    return call


def refuse_on_self(kind: Any, name: str) -> Refuse:
    def refuse(arguments: tuple[Any, ...], cause: str) -> None:
        if arguments and type(arguments[0]) is kind:
            arguments[0]._refuse(name, cause)

    return refuse


for kind, names in COLLECTIVE.items():
    for name in names.split():
        setattr(kind, name, whole(getattr(kind, name), refuse_on_self(kind, name)))

for kind, names in CHANGES.items():
    for name in names.split():
        setattr(kind, name, whole(getattr(kind, name)))

for kind in Array, Epoch, Remote:
    for name in dir(kind):
        if any(word in name for word in WRITES):
            setattr(kind, name, whole(getattr(kind, name)))
