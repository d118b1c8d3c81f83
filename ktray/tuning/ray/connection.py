"""This module connects the driver to Ray: it joins a cluster, or starts a private local Ray."""

import logging
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray

from ktray.errors import KtrayError
from ktray.tuning.launch.resources import this_machine
from ktray.tuning.ray.loopback import (
    LOOPBACK_ONLY,
    NO_DNS_OR_CLOUD_METADATA,
    environment,
    has_cluster,
    quiet_home,
)
from ktray.tuning.ray.private import reading_environment_anew


@contextmanager
def connected(uses_object_store: bool) -> Iterator[None]:
    """Keep this process connected to Ray within the block. A Ray that was running before stays up.

    `uses_object_store` says whether the data or results are on a service such as S3, which a local
    Ray must then be able to reach. It does not refer to Ray's own object store.
    """
    with ExitStack() as cleanup:
        if has_cluster():
            _join_cluster(cleanup)
        else:
            _start_local_ray(cleanup, uses_object_store)
        yield


def _join_cluster(cleanup: ExitStack) -> None:
    """Connect to the cluster at RAY_ADDRESS, unless the calling program is connected already."""
    if ray.is_initialized():
        return
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise KtrayError(f"Cannot join the Ray cluster that RAY_ADDRESS names. {error}") from error
    cleanup.callback(ray.shutdown)


def _start_local_ray(cleanup: ExitStack, uses_object_store: bool) -> None:
    """Start a Ray on this machine that uses only loopback, and that ends when `cleanup` closes."""
    variables = dict(LOOPBACK_ONLY)
    if not uses_object_store:
        variables |= NO_DNS_OR_CLOUD_METADATA
    variables["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # keeps the machine's other users out
    cleanup.enter_context(environment(variables))
    cleanup.enter_context(reading_environment_anew())

    # Ray's own processes get a scratch home, with a file that keeps them from calling cloud
    # metadata addresses. They must still find packages that are installed in the real home.
    # Workers get the real home back, as they need the user's caches and credentials.
    scratch_home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ktray-")))
    ray_variables = {"PYTHONUSERBASE": site.getuserbase()} | quiet_home(scratch_home)
    worker_variables = {"HOME": str(Path.home())}

    machine = this_machine()
    cleanup.callback(ray.shutdown, wait_for_processes=True)
    with environment(ray_variables):
        ray.init(
            "local",
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": worker_variables},
        )
