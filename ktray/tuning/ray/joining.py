"""This module joins the cluster that RAY_ADDRESS names, or says what to do if that fails."""

import logging
import os
import re
import subprocess
import sys
import traceback

import ray

from ktray.errors import InputError
from ktray.tuning.ray.loopback import JOB_CONFIG_VARIABLE, WITHOUT_UV_HOOK

# Left alone, Ray tries an address that does not answer 20 times, for half a minute each.
_ONE_SHORT_ATTEMPT = {
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_gcs_rpc_server_connect_timeout_s": "1",
}
_REHEARSAL_TIMEOUT_SECONDS = 60
# Ray's error lists the versions of the cluster, and then those of this process.
_VERSIONS = re.compile(r"^ +Ray: (\S+)\s+Python: (\S+)$", re.MULTILINE)
# Against a much later cluster, an early Ray fails like this before it compares the versions.
_LATER_CLUSTER_ERROR = "Could not read 'temp_dir' from GCS"
_TOKEN_ERROR = re.compile(r"InvalidAuthToken|AuthenticationError: ")
_SEARCH_AS_A_JOB = "-- python -m ktray.search [FLAGS]"


def join_cluster() -> None:
    """Connect this process to the cluster at RAY_ADDRESS, or raise an `InputError`."""
    address = os.environ["RAY_ADDRESS"]
    if "://" in address:
        raise _refusal(address, _explain_url(address))
    is_job = JOB_CONFIG_VARIABLE in os.environ
    if not is_job:  # A job has its address from Ray itself.
        _rehearse_joining(address)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises many kinds, and hides the reason in their causes.
        ray.shutdown()
        raise _refusal(address, _explain_failure(traceback.format_exc())) from error


def _rehearse_joining(address: str) -> None:
    """Join the cluster from a child process, and raise if that fails.

    Within this process, Ray's attempts could be neither cut short nor kept off the terminal, and
    some of its failures would end the process.
    """
    variables = _ONE_SHORT_ATTEMPT | os.environ | WITHOUT_UV_HOOK
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)  # so that it imports the same Ray
    try:
        subprocess.run(
            [sys.executable, "-c", "import ray; ray.init()"],
            env=variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_REHEARSAL_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise _refusal(address, _explain_failure(error.stderr)) from None
    except subprocess.TimeoutExpired:
        raise _refusal(address, _explain_failure("It did not answer in time.")) from None


def _explain_url(address: str) -> str:
    """Say what to do instead of joining a URL, through which Ray cannot run a search's driver."""
    if address.lower().startswith(("http://", "https://")):
        return (
            "That is the address of a dashboard, which takes jobs. Submit the search: "
            f"ray job submit --address {address} {_SEARCH_AS_A_JOB}"
        )
    return (
        "A search runs on a node of its cluster, and not through Ray Client. Submit it: "
        f"ray job submit --address http://HEAD:8265 {_SEARCH_AS_A_JOB}"
    )


def _explain_failure(output: str) -> str:
    """Say why `ray.init` has failed and what to do, given its tracebacks and log lines."""
    versions = _VERSIONS.findall(output)
    if versions:
        cluster_ray, cluster_python = versions[0]
        local_ray, local_python = versions[-1]
        return (
            f"The cluster runs Ray {cluster_ray} on Python {cluster_python}, and this is Ray "
            f"{local_ray} on Python {local_python}. They must be the same. Install ktray "
            f"beside 'ray=={cluster_ray}' on Python {cluster_python}, or restart the cluster from "
            "this environment."
        )
    if _LATER_CLUSTER_ERROR in output:
        return (
            f"The cluster seems to run a later Ray, and this is Ray {ray.__version__}. They must "
            "be the same. Install the version that `ray --version` prints on the head node."
        )
    if _TOKEN_ERROR.search(output):
        return (
            "The token is missing or wrong. Set RAY_AUTH_MODE=token, and set RAY_AUTH_TOKEN to "
            "what `ray get-auth-token` prints on the head node. If the cluster has no token, set "
            "RAY_AUTH_MODE=disabled."
        )
    _, _, last_line = output.strip().rpartition("\n")
    return (
        f"{last_line}\nOn a node of a running cluster, set RAY_ADDRESS to the head's HOST:PORT "
        "(usually port 6379), or to auto. From any other machine, submit the search: "
        f"ray job submit --address http://HEAD:8265 {_SEARCH_AS_A_JOB}"
    )


def _refusal(address: str, explanation: str) -> InputError:
    """Return the error for a cluster that cannot be joined."""
    return InputError(
        f"Cannot join a Ray cluster at RAY_ADDRESS={address}\n{explanation}\n"
        "To search on this machine alone, unset RAY_ADDRESS."
    )
