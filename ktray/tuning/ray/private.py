"""This module holds every use of Ray's private API. Only the start of a local Ray imports it.

An upper bound on Ray's version and a test in `tests/test_dependencies.py` guard these names.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]


@contextmanager
def reading_environment_anew() -> Iterator[None]:
    """Make this process's Ray bind to loopback, ignore uv and reload its token, within the block.

    Ray reads the variables for these only once in a process. So setting them is not enough if the
    calling program has imported or used Ray before.
    """
    allowed_clusters = ray_constants.ENABLE_RAY_CLUSTER
    followed_uv = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    reload_authentication()
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = allowed_clusters
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = followed_uv
        reload_authentication()


def reload_authentication() -> None:
    """Make this process's Ray read RAY_AUTH_MODE and its token from the environment again."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
