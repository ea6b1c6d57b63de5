"""Prepared lists and transfers."""

import dataclasses
import enum
import math
import time
from typing import Any

import onesided

from ._descriptors import as_bytes
from ._errors import (
    nixlInvalidParamError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlRepostActiveError,
    translated,
    translating,
)


class nixl_xfer_op_t(enum.IntEnum):
    NIXL_READ = 0
    NIXL_WRITE = 1


PLANS = (onesided.Transfer.read, onesided.Transfer.write)


@dataclasses.dataclass(frozen=True)
class nixlXferTelemetry:
    """The times are in microseconds."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int


class nixl_prepped_dlist_handle:
    """A checked list of blocks. `peer` is None for the local side."""

    __slots__ = ("agent", "blocks", "peer")

    def __init__(self, agent: object, peer: onesided.Peer | None, blocks: onesided.Blocks) -> None:
        # An agent ends with the last reference to it.
        self.agent, self.peer = agent, peer
        self.blocks: onesided.Blocks | None = blocks

    def release(self) -> None:
        self.blocks = self.peer = None


class nixl_xfer_handle:
    """A transfer, which can be posted again whenever it is over."""

    __slots__ = ("agent", "notification", "peer", "started", "transfer", "unmerged")

    def __init__(
        self,
        operation: int,
        local: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notification: str | bytes,
        merges: bool,
    ) -> None:
        if local.blocks is None or remote.blocks is None:
            raise nixlInvalidParamError("a prepared list has been released")
        try:
            plan = PLANS[operation](local.blocks, local_indices, remote.blocks, remote_indices)
        except onesided.Error as error:
            raise translated(error) from error
        except OverflowError as error:
            raise nixlInvalidParamError(f"an index is out of range: {error}") from error
        self.transfer: onesided.Transfer | None = plan
        self.agent, self.peer, self.notification = local.agent, remote.peer, notification
        self.started, self.unmerged = 0, None if merges else len(local_indices)

    def post(self, notification: str | bytes) -> bool:
        """True if it has finished at once."""
        transfer = self.transfer or released()
        notification, started = notification or self.notification, time.monotonic_ns()
        try:
            transfer.post(as_bytes(notification) if notification else None)
            self.notification, self.started = notification, started
            return transfer.test()
        except onesided.Error as error:
            if error.kind == "argument" and self.peer and not self.peer.is_connected:
                raise nixlNotFoundError(f"{self.peer.name} has been removed") from error
            raise translated(error, epoch=nixlRepostActiveError) from error

    def test(self) -> bool:
        try:
            return (self.transfer or released()).test()
        except onesided.Error as error:
            raise translated(error, epoch=nixlNotPostedError) from error

    def telemetry(self) -> nixlXferTelemetry:
        with translating(epoch=nixlNotPostedError):
            stats = (self.transfer or released()).stats()
        post, finish = (math.ceil(1e6 * (it or 0)) for it in (stats.post_time, stats.finish_time))
        count = stats.pieces if self.unmerged is None else self.unmerged
        return nixlXferTelemetry(self.started // 1000, post, finish, stats.bytes, count)

    def release(self) -> None:
        """Cancels it if it is under way. If a stalled peer prevents that, it raises and stays."""
        try:
            if self.transfer:
                self.transfer.cancel(timeout=2.0)
        except onesided.Error as error:
            # Programs release what has failed, and nothing more can be done about a lost peer.
            if error.kind != "peer_failed":
                raise translated(error, timeout=nixlRepostActiveError) from error
        self.transfer = self.peer = None


def released() -> onesided.Transfer:
    raise nixlInvalidParamError("the transfer's handle has been released")
