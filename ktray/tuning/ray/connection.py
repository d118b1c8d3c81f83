"""This module connects the driver to Ray: it joins a cluster, or starts a private local Ray."""

import logging
import os
import secrets
import site
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray

from ktray.errors import InputError
from ktray.tuning.launch.resources import this_machine
from ktray.tuning.ray.joining import join_cluster
from ktray.tuning.ray.loopback import (
    HOME_VARIABLES,
    LOOPBACK_ONLY,
    NO_DNS_OR_CLOUD_METADATA,
    environment,
    has_cluster,
    quiet_home,
)

_FIRST_RAY_THAT_AWAITS_ITS_PROCESSES = (2, 57)
# Ray's sockets lie in its temporary folder. macOS allows their paths 103 bytes, and Linux 107.
_MAX_SOCKET_PATH_BYTES = 103
_LONGEST_SOCKET_NAME = "ray/session_2000-12-31_23-59-59_999999_4194304/sockets/plasma_store"


@contextmanager
def connected(uses_object_store: bool) -> Iterator[None]:
    """Keep this process connected to Ray within the block. A Ray that was running before stays up.

    `uses_object_store` says whether the data or results are on a service such as S3, which a local
    Ray must then be able to reach. It does not refer to Ray's own object store.
    """
    # Before 2.56, every `ray.init` warns of a change to a default that ktray does not rely on.
    warnings.filterwarnings("ignore", "Tip: In future versions of Ray", FutureWarning)
    with ExitStack() as cleanup:
        if not has_cluster():
            try:
                _start_local_ray(cleanup, uses_object_store)
            except Exception as error:  # Ray raises many kinds, among them a plain `Exception`.
                reason, _, _ = str(error).strip().partition("\n")
                raise InputError(
                    f"Ray did not start on this machine: {reason or repr(error)}\n"
                    "To search without Ray, one trial at a time, add --launcher local."
                ) from error
        elif not ray.is_initialized():
            join_cluster()
            cleanup.callback(ray.shutdown)
        yield


def _start_local_ray(cleanup: ExitStack, uses_object_store: bool) -> None:
    """Start a Ray on this machine that uses only loopback, and that ends when `cleanup` closes."""
    # Imported here, so that a job on a cluster depends on none of Ray's private names.
    from ktray.tuning.ray.private import reading_environment_anew, reload_authentication

    variables = dict(LOOPBACK_ONLY)
    if not uses_object_store:
        variables |= NO_DNS_OR_CLOUD_METADATA
    if sys.platform == "win32":
        variables["USE_LIBUV"] = "0"  # Some builds of PyTorch for Windows lack this default.
    variables["RAY_AUTH_MODE"] = "token"  # keeps the machine's other users out
    variables["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    variables["RAY_TMPDIR"] = str(cleanup.enter_context(_folder_for_sockets()))
    cleanup.callback(reload_authentication)  # runs once the caller's own variables are back
    cleanup.enter_context(environment(variables))
    cleanup.enter_context(reading_environment_anew())

    # Ray's own processes get a scratch home, with a file that keeps them from calling cloud
    # metadata addresses. They must still find packages that are installed in the real home.
    # Workers get the real home back, as they need the user's caches and credentials.
    # Windows cannot delete a file that is still open, which is no reason to end a search.
    scratch = tempfile.TemporaryDirectory(prefix="ktray-", ignore_cleanup_errors=True)
    scratch_home = Path(cleanup.enter_context(scratch))
    ray_variables = {"PYTHONUSERBASE": site.getuserbase()} | quiet_home(scratch_home)
    worker_variables = {name: os.environ.get(name, str(Path.home())) for name in HOME_VARIABLES}

    machine = this_machine()
    cleanup.callback(_stop_local_ray)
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


@contextmanager
def _folder_for_sockets() -> Iterator[Path]:
    """Yield a path to the user's temporary folder that is short enough for Ray's sockets.

    A longer path is reached through a link in /tmp. So Ray's logs and spilled objects still go to
    the disk that the user, or a batch system, has chosen.
    """
    folder = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).expanduser().absolute()
    sockets_fit = len(os.fsencode(folder / _LONGEST_SOCKET_NAME)) <= _MAX_SOCKET_PATH_BYTES
    if sockets_fit or sys.platform == "win32":  # On Windows, Ray uses ports instead.
        yield folder
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ktray-", dir="/tmp") as short_folder:
        link = Path(short_folder, "tmp")
        link.symlink_to(folder)
        yield link


def _stop_local_ray() -> None:
    """End the local Ray's processes, and wait until they are gone if this Ray is able to."""
    major, minor, *_ = ray.__version__.split(".")
    if (int(major), int(minor)) >= _FIRST_RAY_THAT_AWAITS_ITS_PROCESSES:
        ray.shutdown(wait_for_processes=True)
    else:
        ray.shutdown()
