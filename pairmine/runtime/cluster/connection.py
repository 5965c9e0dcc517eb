"""Joining a Ray cluster, or starting one that talks to nothing but this machine."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray

from pairmine.errors import PairmineError

QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
CONNECT_SECONDS = 10


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that is on Ray already keeps its connection, and the job uses that."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address == "local":
                stack.enter_context(loopback_only())
                ray.init("local", include_dashboard=False, **QUIET)
            else:
                _join(address)
        yield


@contextmanager
def loopback_only() -> Iterator[None]:
    # Ray's ports let anyone who reaches them run code, and by default they face the network.
    # Its API server asks cloud metadata addresses who hosts it, even with statistics and the
    # dashboard off. There is no option against either.
    with (
        patch.dict(os.environ, ENVIRONMENT),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _join(address: str) -> None:
    try:
        if address != "auto":
            # Ray itself would go on trying for many minutes.
            head = urlsplit(address if "://" in address else f"//{address}")
            if head.port is None:
                raise ValueError("it lacks a port")
            socket.create_connection((head.hostname, head.port), CONNECT_SECONDS).close()
        ray.init(address, **QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        raise PairmineError(
            f"Cannot join a Ray cluster at {address!r} ({str(error).rstrip('.')}). Give its head's "
            "HOST:PORT, or auto on one of its machines, or local to start one here."
        ) from error
