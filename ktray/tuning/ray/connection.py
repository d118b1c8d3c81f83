"""Joining a Ray cluster, or starting a private one for the length of a search."""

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
    WITHOUT_OBJECT_STORE,
    environment,
    has_cluster,
    quiet_home,
)
from ktray.tuning.ray.private import reading_environment_anew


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
    stack.enter_context(reading_environment_anew())

    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ktray-")))
    # Only Ray's own processes get the scratch home. Workers need the user's caches and credentials.
    own_home = {"HOME": str(Path.home())}
    machine = this_machine()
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
