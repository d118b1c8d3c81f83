"""This module works out what share of a GPU (a *card*) a fit's worker should ask Ray for.

Ray gives a worker a card, but lets no one choose which. It takes the node with the most room, and
there the fullest card on which the share still fits. So the size of the share is the only way to
steer: a share that no used card has room for must go to an empty one.

Shares are counted in Ray's own *steps*, of which a card has 10,000. A card is divided into equal
*seats*, one for each worker that its node has CPUs and main memory for. A fit (one training run)
takes one seat, or several if it needs their memory or if that spreads the fits over more cards.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ktray.runs.settings import SearchSettings
from ktray.tuning.launch.resources import WHOLE_CARD, Node, TrialResources, floor_of_quotient
from ktray.tuning.launch.worker import Place

# Main memory for one fit on a GPU: Ray Train's own processes, and a worker that has loaded CUDA
_MAIN_BYTES_PER_SEAT = 3e9


class Grant(NamedTuple):
    """What a fit that has started was given."""

    resources: TrialResources
    place: Place | None  # where Ray has put its worker, once that has reported


class Share(NamedTuple):
    """A part of one card."""

    steps: int
    excluded_nodes: tuple[str, ...]  # the ids of the nodes for whose cards it is the wrong size


@dataclass
class _Card:
    node: Node
    free_steps: int = WHOLE_CARD  # negative if fits are waiting for it
    gpu_id: str | None = None  # Ray's name for it, if a worker has reported from it


def largest_usable_card(nodes: Sequence[Node], workers: int) -> float:
    """Return the most GPU memory that each of a fit's `workers` can have on a card of its own."""
    card_bytes = sorted(node.gpu_memory for node in nodes for _ in range(int(node.gpus)))
    return min(card_bytes[-workers:], default=0)


class Cards:
    """The room that the fits of one search have left on the nodes' cards."""

    def __init__(
        self, settings: SearchSettings, nodes: Sequence[Node], grants: Sequence[Grant] = ()
    ) -> None:
        self._settings = settings
        self._nodes = [node for node in nodes if node.gpus and self._most_workers(node)]
        self._cards = [_Card(node) for node in self._nodes for _ in range(int(node.gpus))]
        self._free_workers = {node.id: self._most_workers(node) for node in self._nodes}

        unplaced_workers = []
        for resources, place in grants:
            if place is not None and resources.workers == 1:
                self._occupy_reported(place, resources.gpu_steps)
            elif resources.gpus:
                unplaced_workers += [resources] * resources.workers
            elif resources.excluded_nodes:  # a fit on CPUs that was sent to a node with a card
                self._occupy_cpus(resources)
        for resources in unplaced_workers:
            self._occupy_as_ray_would(resources)

    def count_fits(self, gpu_bytes: float) -> int:
        """Count the further fits that have room, if each worker needs `gpu_bytes` of a card."""
        workers = 0
        for node, steps in self._least_steps_by_node(gpu_bytes).items():
            workers += self._count_workers([node], steps)
        return workers // self._settings.workers_per_trial

    def least_share(self, gpu_bytes: float) -> int:
        """Return the fewest steps that hold `gpu_bytes` on any node, or 0 if none has a card."""
        return min(self._least_steps_by_node(gpu_bytes).values(), default=0)

    def choose_share(self, gpu_bytes: float, fits_to_start: int) -> Share | None:
        """Return the share for a fit that needs `gpu_bytes`, or None if no card has room for it.

        `fits_to_start` counts this fit and the others that are about to take a card.
        """
        fits_with_room = self.count_fits(gpu_bytes)
        if not fits_with_room:
            return None
        least_steps = self._least_steps_by_node(gpu_bytes)
        with_room = [
            card
            for card in self._cards
            if card.node in least_steps and self._has_room(card, least_steps[card.node])
        ]
        emptiest = max(with_room, key=lambda card: (card.free_steps, card.node.gpu_memory))
        steps = least_steps[emptiest.node]

        # On other nodes, a share of this size would be too little memory, or a waste of it.
        allowed_nodes = [node for node in least_steps if least_steps[node] == steps]
        excluded_ids = sorted(node.id for node in self._nodes if node not in allowed_nodes)

        if self._settings.gpus_per_worker is None:  # A share that the user has set is kept.
            # If these nodes have a third of all the room, they get a third of the fits.
            part_of_room = self._count_workers(allowed_nodes, steps) / fits_with_room
            fits_for_these_nodes = math.ceil(part_of_room * fits_to_start)
            steps = self._spreading_steps(emptiest, allowed_nodes, steps, fits_for_these_nodes)
        return Share(steps, tuple(excluded_ids))

    def node_with_most_idle_cpus(self) -> Node | None:
        """Choose among the nodes that have a card. Return None if all their CPUs are in use."""
        with_room = [node for node in self._nodes if self._free_workers[node.id] > 0]
        return max(with_room, key=lambda node: self._free_workers[node.id], default=None)

    def _spreading_steps(self, emptiest: _Card, nodes: list[Node], least: int, fits: int) -> int:
        """Return a share of at least `least` steps that spreads `fits` fits over the nodes' cards.

        Take two empty cards of 8 seats. Two fits get 5 seats each, so the second cannot join the
        first, and 3 seats of each card are left for latecomers. Four fits get only 4 seats each,
        since they must all have room. Sixteen get one seat each.
        """
        cards = [card for card in self._cards if card.node in nodes and self._has_room(card, least)]
        if len(cards) == 1:
            return least

        # Ask for more than any fuller card has left, and for over half of the emptiest's room.
        fuller = [card.free_steps for card in cards if card.free_steps < emptiest.free_steps]
        steps_to_exceed = max([emptiest.free_steps // 2, *fuller])
        seat = self._seat_steps(emptiest.node)
        seats = min(steps_to_exceed // seat + 1, emptiest.free_steps // seat)

        # But ask for no more than leaves room for all the fits.
        while seats * seat > least and self._count_workers(nodes, seats * seat) < fits:
            seats -= 1
        return max(seats * seat, least)

    def _least_steps_by_node(self, gpu_bytes: float) -> dict[Node, int]:
        """Return the smallest share that holds `gpu_bytes`, for each node whose cards do.

        If no card does, the largest count as enough, since the need is only a cautious estimate.
        """
        largest_card = largest_usable_card(self._nodes, self._settings.workers_per_trial)
        gpu_bytes = min(gpu_bytes, largest_card)
        least_steps = {}
        for node in self._nodes:
            if node.gpu_memory >= gpu_bytes:
                seat = self._seat_steps(node)
                needed_steps = round(WHOLE_CARD * gpu_bytes / node.gpu_memory)
                seats = max(math.ceil(needed_steps / seat), 1)
                least_steps[node] = min(seats * seat, WHOLE_CARD)
        return least_steps

    def _seat_steps(self, node: Node) -> int:
        """Return the smallest share that any worker gets of one of this node's cards."""
        if node.is_exclusive:
            return WHOLE_CARD
        if self._settings.gpus_per_worker:
            return max(round(WHOLE_CARD * self._settings.gpus_per_worker), 1)
        if self._settings.workers_per_trial > 1:
            return WHOLE_CARD  # NCCL refuses two workers on one card.
        # A training step is a hundred small kernel launches, so one fit leaves most of a card idle.
        seats_by_cpus = math.ceil(self._most_workers(node) / node.gpus)
        seats_by_memory = node.memory / _MAIN_BYTES_PER_SEAT / node.gpus
        seats = max(int(min(seats_by_cpus, seats_by_memory, WHOLE_CARD)), 1)
        return WHOLE_CARD // seats

    def _most_workers(self, node: Node) -> int:
        return floor_of_quotient(node.cpus, self._settings.cpus_per_worker)

    def _has_room(self, card: _Card, steps: int) -> bool:
        return card.free_steps >= steps and self._free_workers[card.node.id] > 0

    def _count_workers(self, nodes: Sequence[Node], steps: int) -> int:
        """Count the further workers with a share of `steps` that have a card and CPUs there."""
        by_cards: Counter[str] = Counter()
        for card in self._cards:
            by_cards[card.node.id] += max(card.free_steps, 0) // steps
        return sum(min(by_cards[node.id], max(self._free_workers[node.id], 0)) for node in nodes)

    def _occupy_reported(self, place: Place, steps: int) -> None:
        """Take a worker's CPUs from the node that it has reported, and its share from the card."""
        if place.node_id not in self._free_workers:  # The node has no card, or has left.
            return
        self._free_workers[place.node_id] -= 1
        if not steps:
            return
        # A node's cards are labelled from first to last, so a match precedes any unlabelled one.
        for card in self._cards:
            if card.node.id == place.node_id and card.gpu_id in (place.gpu_id, None):
                card.gpu_id = place.gpu_id
                card.free_steps -= steps
                return

    def _occupy_cpus(self, resources: TrialResources) -> None:
        """Take the CPUs of a worker that has yet to report, from its emptiest allowed node."""
        allowed = [node.id for node in self._nodes if node.id not in resources.excluded_nodes]
        if allowed:
            self._free_workers[max(allowed, key=self._free_workers.__getitem__)] -= 1

    def _occupy_as_ray_would(self, resources: TrialResources) -> None:
        """Take the share of a worker that has yet to report, from the card that Ray would choose.

        If there is no such card, the worker is waiting, and it is counted on the emptiest.
        """
        steps = resources.gpu_steps
        allowed = [card for card in self._cards if card.node.id not in resources.excluded_nodes]
        if not allowed:
            return
        with_room = [card for card in allowed if self._has_room(card, steps)]
        if with_room:
            free_by_node: Counter[str] = Counter()
            for card in allowed:
                free_by_node[card.node.id] += card.free_steps
            chosen = min(with_room, key=lambda card: (-free_by_node[card.node.id], card.free_steps))
        else:
            chosen = max(allowed, key=lambda card: card.free_steps)
        chosen.free_steps -= steps
        self._free_workers[chosen.node.id] -= 1
