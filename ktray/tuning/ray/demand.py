"""This module lets the driver ask a cluster's autoscaler for more nodes.

The driver creates a placement group for each further trial that it could run. No present node may
host these groups, so they stay pending, and the autoscaler adds nodes for them. This works with any
autoscaler config, and is harmless without an autoscaler.

Ray's `request_resources` would do worse. Placement groups end with the job, and leave other jobs'
requests alone. They are also met one by one, so a request for more than the cluster may grow to
still brings all the nodes that it can.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from ktray.tuning.launch.resources import TrialResources, nodes_other_than


class _Request(NamedTuple):
    """A placement group that asks for one trial's resources."""

    resources: TrialResources
    group: PlacementGroup


class AutoscalerDemand:
    """The placement groups through which a search is asking for more nodes."""

    def __init__(self) -> None:
        self._requests: list[_Request] = []
        self._excluded_node_ids: Sequence[str] = ()

    def update(self, wanted: Sequence[TrialResources], present_node_ids: Sequence[str]) -> None:
        """Ask for room for the `wanted` trials on nodes that are not yet present, and for no more.

        When the nodes change, every request is made again. That frees a node that has just joined,
        on which a request may have been placed, for real trials.
        """
        nodes_are_unchanged = present_node_ids == self._excluded_node_ids
        unrequested = list(wanted)
        requests = []
        for request in self._requests:
            if nodes_are_unchanged and request.resources in unrequested:
                unrequested.remove(request.resources)
                requests.append(request)
            else:
                remove_placement_group(request.group)

        not_a_present_node = nodes_other_than(present_node_ids)
        for resources in unrequested:
            group = placement_group(
                [resources.bundle] * resources.workers,
                bundle_label_selector=[not_a_present_node] * resources.workers,
            )
            requests.append(_Request(resources, group))
        self._requests = requests
        self._excluded_node_ids = present_node_ids

    def withdraw(self) -> None:
        """Remove all requests."""
        self.update(wanted=[], present_node_ids=[])
