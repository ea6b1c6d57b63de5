"""An agent as NIXL's lower layer has it: other agents by name, and memory by address."""

import contextlib
import dataclasses
import enum
import logging
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

import onesided

from . import _listener
from ._descriptors import (
    Table,
    as_bytes,
    nixl_mem_t,
    nixlRegDList,
    nixlXferDList,
    require_host_memory,
)
from ._devices import places_to_listen, warn_of_loopback
from ._errors import (
    nixlBackendError,
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotSupportedError,
    translating,
)
from ._handles import nixl_prepped_dlist_handle, nixl_xfer_handle, nixlXferTelemetry
from ._inbox import Inbox, Notifications
from ._memory import Registry

BACKEND = "UCX"
NIXL_INIT_AGENT = ""
Name = str | bytes
log = logging.getLogger("nixl")


class nixl_status_t(enum.IntEnum):
    """Failures are raised."""

    NIXL_SUCCESS = 0
    NIXL_IN_PROG = 1


class nixl_thread_sync_t(enum.Enum):
    """Whichever is chosen, any threads may share an agent."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


@dataclasses.dataclass
class nixlAgentConfig:
    useProgThread: bool = True
    useListenThread: bool = False
    listenPort: int = _listener.DEFAULT_COMM_PORT
    syncMode: int = 0
    captureTelemetry: bool = False


def as_text(name: Name) -> str:
    return name if isinstance(name, str) else name.decode()


def require_backends(names: Sequence[str]) -> None:
    for name in names:
        if name != BACKEND:
            raise nixlNotFoundError(f"onesided-nixl has no back end {name}, but only {BACKEND}")


def start(name: str) -> onesided.Agent:
    settings: dict[str, Any] = {"name": name}
    if not os.environ.get("ONESIDED_TIMEOUT"):
        # Some calls wait for a peer where NIXL's would not, so none may wait for ever.
        settings["timeout"] = 30
    for place in places_to_listen():
        try:
            return onesided.Agent(listen=place, **settings)
        except onesided.Error as error:
            if place is None or not str(error).startswith("ONESIDED_LISTEN"):
                raise
    warn_of_loopback()
    return onesided.Agent(**settings)


def end(agent: onesided.Agent, inbox: Inbox, servers: list[_listener.Server], process: int) -> None:
    if process != os.getpid():
        return
    inbox.is_closed.set()
    for server in servers:
        server.stop()
    try:
        # The way out of the block gives up what the close could not finish.
        with agent:
            agent.close(timeout=2)
    except onesided.Error as error:
        log.warning("an agent has ended, and some transfers may not have arrived: %s", error)


class nixlAgent:
    """It ends with the last reference to it or to one of its handles, or with the program."""

    def __init__(self, name: Name, config: nixlAgentConfig) -> None:
        if not name:
            raise ValueError("an agent needs a name")
        self.name = as_text(name)
        with translating():
            self.agent = start(self.name)
        self.memory, self.inbox = Registry(self.agent), Inbox(self.agent)
        self.peers: dict[str, onesided.Peer] = {}
        self.peer_locks = weakref.WeakValueDictionary[str, Any]()
        self.servers: list[_listener.Server] = []
        weakref.finalize(self, end, self.agent, self.inbox, self.servers, os.getpid())

        switch = os.environ.get("NIXL_TELEMETRY_ENABLE", "").strip().lower()
        is_on = switch in ("y", "yes", "on", "true", "1", "enable")
        self.has_telemetry = is_on or (config.captureTelemetry and not switch)
        if config.useListenThread:
            this = weakref.proxy(self)
            host, port = self.agent.listen_address, config.listenPort
            _listener.listen(host, port, lambda *message: this.serve(*message), self.servers)

    def getAvailPlugins(self) -> list[str]:
        return [BACKEND]

    def getPluginParams(self, backend: str) -> tuple[dict[str, str], list[str]]:
        require_backends([backend])
        return {}, ["DRAM_SEG"]

    def createBackend(self, backend: str, params: object) -> int:
        """The runtime chooses each route by itself, so the parameters are not used."""
        require_backends([backend])
        return 1

    def registerMem(self, descs: nixlRegDList, backends: object = ()) -> nixl_status_t:
        self.memory.add(descs.ranges())
        return nixl_status_t.NIXL_SUCCESS

    def deregisterMem(self, descs: nixlRegDList, backends: object = ()) -> nixl_status_t:
        self.memory.remove(descs.ranges())
        return nixl_status_t.NIXL_SUCCESS

    def getLocalMD(self) -> bytes:
        with translating():
            return self.agent.metadata()

    def getLocalPartialMD(self, descs: nixlRegDList) -> bytes:
        with translating():
            return self.agent.metadata(self.memory.find(descs.ranges()))

    def loadRemoteMD(self, metadata: bytes) -> bytes:
        with translating():
            name = onesided.Peer.name_in(metadata)
        if name == self.name:
            raise nixlInvalidParamError(f"the metadata has this agent's own name, {name}")
        self.load(name, metadata)
        return name.encode()

    def load(self, name: str, metadata: bytes) -> None:
        # Each name has a lock of its own, so that a stalled peer holds up no other.
        with self.memory.lock:
            lock = self.peer_locks.setdefault(name, threading.RLock())
        with lock, translating():
            known = self.peers.get(name)
            try:
                if known and known.is_connected:
                    return known.update(metadata)
            except onesided.Error as error:
                # Another agent has taken the name over, or the connection has to be made again.
                if error.kind not in ("handle", "peer_failed"):
                    raise
            self.peers[name] = self.agent.connect(metadata)
        return None

    def peer(self, name: Name) -> onesided.Peer:
        name = as_text(name)
        if name == self.name:
            self.load(name, self.getLocalMD())
        try:
            return self.peers[name]
        except KeyError:
            raise nixlNotFoundError(f"the metadata of {name} has not been loaded") from None

    def invalidateRemoteMD(self, name: Name) -> None:
        """What is on its way gets a second to arrive."""
        peer = self.peer(name)
        self.peers.pop(peer.name, None)
        try:
            peer.close(timeout=1)
        except onesided.Error as error:
            peer.abort()
            log.warning("%s is removed, and something may not have arrived: %s", peer.name, error)

    def has_remote(self, name: Name, descs: nixlXferDList | None) -> bool:
        with contextlib.suppress(nixlNotFoundError):
            if descs is not None:
                self.prepXferDlist(name, descs)
            return self.peer(name).is_connected
        return False

    def serve(self, kind: bytes, body: bytes) -> bytes:
        """Answers a caller of the listener."""
        if kind == _listener.FETCH:
            return self.getLocalMD()
        if kind == _listener.ADD:
            return self.loadRemoteMD(body)
        if kind != _listener.REMOVE:
            raise nixlBackendError(f"{kind!r} is no request")
        self.invalidateRemoteMD(body)
        return b""

    def call(self, host: str, port: int, kind: bytes, body: bytes) -> bytes | None:
        if not host:
            raise nixlNotSupportedError("onesided-nixl has no etcd back end; give a peer's ip_addr")
        return _listener.call(host, port, kind, body)

    def prepXferDlist(self, name: Name, descs: nixlXferDList) -> nixl_prepped_dlist_handle:
        return self.prepare(name, descs.kind, descs.table())

    def prepare(self, name: Name, kind: nixl_mem_t, table: Table) -> nixl_prepped_dlist_handle:
        """A table of five columns has a stride and a count for each descriptor."""
        require_host_memory(kind)
        peer = self.peer(name) if name else None
        strides, counts = table.T[3:] if table.shape[1] == 5 else (None, None)
        with translating(range=nixlNotFoundError):
            owner = peer or self.agent
            blocks = owner.blocks(table[:, 0], table[:, 1], counts=counts, strides=strides)
        return nixl_prepped_dlist_handle(self, peer, blocks)

    def createXferReq(
        self,
        operation: int,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: Name = b"",
    ) -> nixl_xfer_handle:
        local = self.prepXferDlist(NIXL_INIT_AGENT, local_descs)
        remote = self.prepXferDlist(remote_agent, remote_descs)
        ours, theirs = np.arange(local_descs.descCount()), np.arange(remote_descs.descCount())
        return nixl_xfer_handle(operation, local, ours, remote, theirs, notif_msg, False)

    def postXferReq(self, handle: nixl_xfer_handle, notif_msg: Name = b"") -> nixl_status_t:
        return nixl_status_t(not handle.post(notif_msg))

    def getXferStatus(self, handle: nixl_xfer_handle) -> nixl_status_t:
        return nixl_status_t(not handle.test())

    def getXferTelemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        if not self.has_telemetry:
            raise nixlNoTelemetryError("set capture_telemetry, or NIXL_TELEMETRY_ENABLE=y")
        return handle.telemetry()

    def releaseXferReq(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def genNotif(self, name: Name, notif_msg: Name) -> None:
        with translating():
            self.peer(name).notify(as_bytes(notif_msg))

    def getNotifs(self, notifications: Notifications) -> Notifications:
        return self.inbox.move_to(notifications)
