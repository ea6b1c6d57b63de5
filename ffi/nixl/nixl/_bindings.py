"""The names that programs take from NIXL's compiled module."""

# ruff: noqa: F401
# mypy: implicit-reexport

from ._agent import NIXL_INIT_AGENT, nixl_status_t, nixl_thread_sync_t, nixlAgent, nixlAgentConfig
from ._descriptors import nixl_mem_t, nixlRegDList, nixlXferDList
from ._errors import (
    nixlBackendError,
    nixlCancelledError,
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlNotSupportedError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
    nixlUnknownError,
)
from ._handles import nixl_xfer_op_t, nixlXferTelemetry
from ._listener import DEFAULT_COMM_PORT

DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG = nixl_mem_t
NIXL_READ, NIXL_WRITE = nixl_xfer_op_t
NIXL_SUCCESS, NIXL_IN_PROG = nixl_status_t
NIXL_THREAD_SYNC_NONE, NIXL_THREAD_SYNC_STRICT, NIXL_THREAD_SYNC_RW = (
    mode.value for mode in nixl_thread_sync_t
)
NIXL_THREAD_SYNC_DEFAULT = NIXL_THREAD_SYNC_NONE
HAVE_UCX_GPU_DEVICE_API = False
