"""This module holds every use of Ray's private API.

An upper bound on Ray's version and a test in `tests/test_dependencies.py` guard these names.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]


@contextmanager
def reading_environment_anew() -> Iterator[None]:
    """Make this process's Ray bind to loopback and reload its token, within the block.

    Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER and its token only once in a process. So setting
    their variables is not enough if the calling program has imported or used Ray before.
    """
    was_enabled = ray_constants.ENABLE_RAY_CLUSTER  # what Ray read from that variable at import
    ray_constants.ENABLE_RAY_CLUSTER = False
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled
        AuthenticationTokenLoader.instance().reset_cache()
