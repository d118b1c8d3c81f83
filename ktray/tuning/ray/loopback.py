"""This module has the environment variables that keep a local Ray from using the network.

Left alone, Ray sends usage reports, asks cloud metadata addresses where it runs, and listens on
every interface. This module does not import Ray, so the driver can use it before Ray is loaded.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil


def _loopback_interface() -> str:
    """Return this system's name for the interface of 127.0.0.1, such as `lo` or `lo0`."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == "127.0.0.1" for entry in addresses):
            return name
    return "lo"


HOME_VARIABLES = ("HOME", "USERPROFILE")  # On Windows, `~` comes from the second.
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # bind to loopback, and look for no other address
    "RAY_GRAFANA_HOST": "DISABLED",
    "GLOO_SOCKET_IFNAME": _loopback_interface(),
}
# These turn off DNS and AWS's lookup of a machine's credentials. They are set only if a search uses
# no object store such as S3, which needs both.
NO_DNS_OR_CLOUD_METADATA = {"RES_OPTIONS": "attempts:0", "AWS_EC2_METADATA_DISABLED": "true"}
# Under `uv run`, Ray would upload the working folder, data included, and build the workers an
# environment from it. Ray reads this variable when it is imported.
WITHOUT_UV_HOOK = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets it for a job's entrypoint.


def quiet_home(folder: Path) -> dict[str, str]:
    """Prepare `folder` as a home for Ray's processes, and return the variables that select it.

    Ray does not ask cloud metadata addresses where it runs if its home has a bootstrap config.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return dict.fromkeys(HOME_VARIABLES, str(folder))


def has_cluster() -> bool:
    """Tell whether there is a Ray to join.

    There is one if the calling program has run `ray.init`, or if RAY_ADDRESS is set, as in a job.
    """
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    has_address = os.environ.get("RAY_ADDRESS", "") not in ("", "local")
    return is_connected or has_address


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within the block. Afterwards undo every change, including Ray's."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
