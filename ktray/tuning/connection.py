"""Joining a Ray cluster, or starting a private one for the length of a search."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import joblib
import ray
import torch
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from ktray.errors import KtrayError
from ktray.tuning.loopback import LOOPBACK_ONLY, WITHOUT_OBJECT_STORE, environment, quiet_home
from ktray.tuning.resources import Capacity, Nodes


def has_cluster() -> bool:
    """True in a Ray job, with RAY_ADDRESS set, and in a program that has called `ray.init`."""
    return ray.is_initialized() or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def local_capacity() -> Capacity:
    """The CPUs that this process may use, and the GPUs that its PyTorch can."""
    return Capacity([Nodes(joblib.cpu_count(), torch.cuda.device_count())], is_local=True)


@contextmanager
def connected(uses_object_store: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if has_cluster():
            _join(stack)
        else:
            _start(stack, uses_object_store)
        yield


def _join(stack: ExitStack) -> None:
    if ray.is_initialized():
        return
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise KtrayError(f"Cannot join the Ray cluster that RAY_ADDRESS names. {error}") from error
    stack.callback(ray.shutdown)


def _start(stack: ExitStack, uses_object_store: bool) -> None:
    quiet = LOOPBACK_ONLY | ({} if uses_object_store else WITHOUT_OBJECT_STORE)
    # With a token of its own, other users of the machine cannot reach this Ray.
    stack.enter_context(environment(quiet | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
    # Ray reads the token, and RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER, only once a process.
    AuthenticationTokenLoader.instance().reset_cache()
    stack.callback(AuthenticationTokenLoader.instance().reset_cache)
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))

    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ktray-")))
    # Only Ray's own processes get the scratch home. Workers need the user's caches and credentials.
    own_home = {"HOME": str(Path.home())}
    (machine,) = local_capacity().present
    stack.callback(ray.shutdown, wait_for_processes=True)
    with environment({"PYTHONUSERBASE": site.getuserbase()} | quiet_home(scratch)):
        ray.init(
            "local",
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": own_home},
        )
