"""This module joins the cluster that RAY_ADDRESS names, or says what to do if that fails."""

import logging

import ray

from ktray.errors import KtrayError


def join_cluster() -> None:
    """Connect this process to the cluster at RAY_ADDRESS."""
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise KtrayError(f"Cannot join the Ray cluster that RAY_ADDRESS names. {error}") from error
