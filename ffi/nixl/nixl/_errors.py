"""NIXL's exceptions, and which of them stands for each of the runtime's errors."""

import contextlib
from collections.abc import Iterator

import onesided


class nixlBackendError(Exception):
    """The transfer or the call has failed."""


class nixlCancelledError(Exception):
    """The transfer was given up before it had finished."""


class nixlInvalidParamError(Exception):
    """An argument makes no sense."""


class nixlMismatchError(Exception):
    """The bytes are not the metadata of this package."""


class nixlNoTelemetryError(Exception):
    """The agent does not capture telemetry."""


class nixlNotAllowedError(Exception):
    """The memory may only be read."""


class nixlNotFoundError(Exception):
    """There is no such agent, registration or back end."""


class nixlNotPostedError(Exception):
    """The transfer has not been posted."""


class nixlNotSupportedError(Exception):
    """This package lacks the feature, or the kind of memory."""


class nixlRemoteDisconnectError(Exception):
    """The other agent has ended, or cannot be reached."""


class nixlRepostActiveError(Exception):
    """The transfer is still under way."""


class nixlUnknownError(Exception):
    """Programs may name it, but nothing raises it."""


BY_KIND: dict[str, type[Exception]] = {
    "access": nixlNotAllowedError,
    "argument": nixlInvalidParamError,
    "cancelled": nixlCancelledError,
    "handle": nixlMismatchError,
    "layout": nixlInvalidParamError,
    "peer_failed": nixlRemoteDisconnectError,
    "range": nixlInvalidParamError,
    "setting": nixlInvalidParamError,
}


def translated(error: onesided.Error, **special: type[Exception]) -> Exception:
    """The keywords are the kinds that mean something else in this call."""
    return (BY_KIND | special).get(error.kind, nixlBackendError)(str(error))


@contextlib.contextmanager
def translating(**special: type[Exception]) -> Iterator[None]:
    """It costs a microsecond, so the calls of every transfer catch for themselves."""
    try:
        yield
    except onesided.Error as error:
        raise translated(error, **special) from error
