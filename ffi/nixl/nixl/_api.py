"""The agent that programs use. The names of its methods and their parameters are NIXL's."""

import pickle
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from . import _bindings as nixlBind
from . import _listener
from ._agent import BACKEND, Name, as_text, log, nixl_thread_sync_t, require_backends
from ._descriptors import (
    KINDS,
    List,
    Unsuitable,
    as_bytes,
    deserialized,
    list_of,
    nixlRegDList,
    nixlXferDList,
)
from ._errors import nixlInvalidParamError, nixlNotSupportedError
from ._handles import nixl_prepped_dlist_handle, nixl_xfer_handle, nixlXferTelemetry
from ._inbox import Notifications
from ._listener import DEFAULT_COMM_PORT

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]

nixl_backend_handle = int
Backends = Sequence[str]
OPERATIONS = {"READ": nixlBind.NIXL_READ, "WRITE": nixlBind.NIXL_WRITE}
NO_VIEWS = "memory views are for VRAM, which onesided-nixl lacks"


class nixl_agent_config:
    """An agent always has one progress thread, whatever is asked for here.

    The listener gives the agent's metadata, and so its registered memory, to whoever asks.
    """

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Backends = (BACKEND,),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t or None, not {sync_mode!r}")
        self.enable_pthread, self.num_threads = enable_prog_thread, num_threads
        self.enable_listen, self.port = enable_listen_thread, listen_port
        self.capture_telemetry, self.sync_mode = capture_telemetry, sync_mode
        self.backends = list(backends)


def needed(wanted: type[List], given: Any, mem_type: str | None = None) -> List:
    try:
        return list_of(wanted, given, mem_type)
    except Unsuitable as error:
        raise nixlInvalidParamError(str(error)) from error


def offered(wanted: type[List], given: Any, mem_type: str | None) -> Any:
    """NIXL answers a value that makes no list with None."""
    try:
        return list_of(wanted, given, mem_type)
    except Unsuitable as error:
        log.error("%s", error)
        return None


class nixl_agent:
    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        asked = nixl_conf or nixl_agent_config()
        if BACKEND not in asked.backends:
            require_backends(asked.backends)
        for lacking in set(asked.backends) - {BACKEND}:
            log.warning("onesided-nixl has no back end %s, and goes on with %s", lacking, BACKEND)
        mode = asked.sync_mode or nixl_thread_sync_t(int(asked.enable_listen))
        config = nixlBind.nixlAgentConfig(
            asked.enable_pthread,
            asked.enable_listen,
            asked.port,
            mode.value,
            asked.capture_telemetry,
        )
        self.agent, self.name = nixlBind.nixlAgent(agent_name, config), agent_name
        self.plugin_list, self.nixl_mems, self.nixl_ops = [BACKEND], KINDS, OPERATIONS
        self.notifs: Notifications = {}
        self.backends: dict[str, nixl_backend_handle] = {}
        if asked.backends:
            self.create_backend(BACKEND)

    # The one back end answers to UCX's name, and has no parameters.

    def create_backend(self, backend: str, initParams: dict[str, str] | None = None) -> None:
        self.backends[backend] = self.agent.createBackend(backend, initParams)

    def get_plugin_list(self) -> list[str]:
        return self.plugin_list

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return ["DRAM_SEG"] if backend == BACKEND else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        return {}

    get_backend_mem_types, get_backend_params = get_plugin_mem_types, get_plugin_params

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        return BACKEND

    def query_memory(self, reg_list: Any, backend: str, mem_type: str | None = None) -> NoReturn:
        raise nixlNotSupportedError(f"onesided-nixl has no storage to query through {backend}")

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> NoReturn:
        raise nixlNotSupportedError("onesided-nixl does not estimate the cost of a transfer")

    def prep_mem_view(self, dlist: Any, *, backends: Backends | None = None) -> NoReturn:
        raise nixlNotSupportedError(NO_VIEWS)

    def get_remote_descs(self, descs: Any, mem_type: str | None = None) -> NoReturn:
        raise nixlNotSupportedError(NO_VIEWS)

    def release_mem_view(self, mvh: int) -> NoReturn:
        raise nixlNotSupportedError(NO_VIEWS)

    # Descriptors and memory.

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> Any:
        return offered(nixlRegDList, descs, mem_type)

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> Any:
        return offered(nixlXferDList, descs, mem_type)

    def get_serialized_descs(self, descs: Any) -> bytes:
        return pickle.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> Any:
        return deserialized(serialized_descs)

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Backends = ()
    ) -> nixlRegDList:
        """The program keeps the memory valid until it is deregistered, or the agent has ended."""
        require_backends(backends)
        descs = needed(nixlRegDList, reg_list, mem_type)
        self.agent.registerMem(descs)
        return descs

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Backends = ()) -> None:
        """Afterwards no transfer touches the memory, whichever agent has posted it."""
        require_backends(backends)
        self.agent.deregisterMem(needed(nixlRegDList, dereg_list))

    # Metadata. A part always says how to connect, and a label is only for etcd.

    def get_agent_metadata(self) -> bytes:
        return self.agent.getLocalMD()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Backends = ()
    ) -> bytes:
        require_backends(backends)
        return self.agent.getLocalPartialMD(needed(nixlRegDList, descs))

    def add_remote_agent(self, metadata: bytes) -> bytes:
        """It connects at once, and so waits for that agent."""
        return self.agent.loadRemoteMD(metadata)

    def remove_remote_agent(self, agent: Name) -> None:
        self.agent.invalidateRemoteMD(agent)

    def make_connection(self, remote_agent: Name, backends: Backends = ()) -> None:
        require_backends(backends)
        self.agent.peer(remote_agent)

    def check_remote_metadata(self, agent: Name, descs: nixlXferDList | None = None) -> bool:
        return self.agent.has_remote(agent, descs)

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.call(ip_addr, port, _listener.ADD, self.get_agent_metadata())

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Backends = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        metadata = self.get_partial_agent_metadata(descs, inc_conn_info, backends)
        self.agent.call(ip_addr, port, _listener.ADD, metadata)

    def fetch_remote_metadata(
        self, remote_agent: Name, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        metadata = self.agent.call(ip_addr, port, _listener.FETCH, b"")
        if metadata and (name := self.add_remote_agent(metadata)) != as_bytes(remote_agent):
            log.warning("the agent at %s:%s is %r, not %r", ip_addr, port, name, remote_agent)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.call(ip_addr, port, _listener.REMOVE, as_bytes(self.name))

    # Transfers.

    def prep_xfer_dlist(
        self, agent_name: Name, xfer_list: Any, mem_type: str | None = None, backends: Backends = ()
    ) -> nixl_prepped_dlist_handle:
        """An N x 5 array has a stride and a count of blocks after each descriptor."""
        require_backends(backends)
        name = "" if as_text(agent_name) == "NIXL_INIT_AGENT" else agent_name
        if not (isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,)):
            return self.agent.prepXferDlist(name, needed(nixlXferDList, xfer_list, mem_type))
        if mem_type is None:
            raise ValueError("strided descriptors need a mem_type")
        return self.agent.prepare(name, KINDS[mem_type], xfer_list)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: Name = b"",
        backends: Backends = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        if backends:
            require_backends(backends)
        return nixl_xfer_handle(
            OPERATIONS[operation],
            local_xfer_side,
            local_indices,
            remote_xfer_side,
            remote_indices,
            notif_msg,
            not skip_desc_merge,
        )

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: Name = b"",
        backends: Backends = (),
    ) -> nixl_xfer_handle:
        require_backends(backends)
        code = OPERATIONS[operation]
        local, remote = needed(nixlXferDList, local_descs), needed(nixlXferDList, remote_descs)
        return self.agent.createXferReq(code, local, remote, remote_agent, notif_msg)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: Name = b"") -> str:
        return "DONE" if handle.post(notif_msg) else "PROC"

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        """A failure is raised, as in NIXL."""
        return "DONE" if handle.test() else "PROC"

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        return self.agent.getXferTelemetry(handle)

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    # Notifications.

    def send_notif(
        self, remote_agent_name: Name, notif_msg: Name, backend: str | None = None
    ) -> None:
        require_backends([backend or BACKEND])
        self.agent.genNotif(remote_agent_name, notif_msg)

    def get_new_notifs(self, backends: Backends = ()) -> Notifications:
        require_backends(backends)
        return self.agent.getNotifs({})

    def update_notifs(self, backends: Backends = ()) -> Notifications:
        """Adds the new ones to `notifs`, and returns that."""
        require_backends(backends)
        return self.agent.getNotifs(self.notifs)

    def check_remote_xfer_done(
        self,
        remote_agent_name: Name,
        lookup_tag: Name,
        backends: Backends = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        """Takes the agent's first notification with this tag out of `notifs`, if there is one."""
        waiting = self.update_notifs(backends).get(as_text(remote_agent_name), [])
        tag = as_bytes(lookup_tag)
        for index, payload in enumerate(waiting):
            if payload.startswith(tag) if tag_is_prefix else tag in payload:
                del waiting[index]
                return True
        return False
