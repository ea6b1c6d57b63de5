"""The logger that NIXL's examples ask for."""

from logging import getLogger as get_logger

__all__ = ["get_logger"]
