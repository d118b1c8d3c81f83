"""Asking an autoscaler for nodes, whatever its config, and whether or not there is one.

The demand is a pending placement group for each trial that could run. Unlike `request_resources`,
these end with the job, leave other jobs' requests alone, and are met one by one, so asking for
more than the cluster may grow to still brings all that it can.
"""

from collections.abc import Sequence

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from ktray.tuning.launch.resources import TrialResources


class Demand:
    def __init__(self) -> None:
        self._groups: list[tuple[TrialResources, PlacementGroup]] = []
        self._present: Sequence[str] = ()

    def state(self, wanted: Sequence[TrialResources], present: Sequence[str]) -> None:
        """Ask for room for `wanted` beyond the `present` nodes, which are left to real trials."""
        missing, kept = list(wanted), []
        for needs, group in self._groups:
            if present == self._present and needs in missing:
                missing.remove(needs)
                kept.append((needs, group))
            else:
                remove_placement_group(group)
        elsewhere = {"ray.io/node-id": f"!in({','.join(present)})"}
        for needs in missing:
            bundles, labels = [needs.bundle] * needs.workers, [elsewhere] * needs.workers
            kept.append((needs, placement_group(bundles, bundle_label_selector=labels)))
        self._groups, self._present = kept, present
