"""The real placement and scheduler, on nodes and workers that are made up."""

from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.errors import DeviceError
from ktray.runs.settings import SearchSettings
from ktray.training.curves import Epoch
from ktray.training.devices import GpuFault
from ktray.tuning.journal import quiet_optuna
from ktray.tuning.launch import placement as placement_module
from ktray.tuning.launch.cards import Cards, Grant
from ktray.tuning.launch.placement import Placement
from ktray.tuning.launch.resources import WHOLE_CARD, Node, trial_resources
from ktray.tuning.launch.worker import FitReport, Place
from tests.tuning.simulated import Behaviour, Simulation

GB = 1e9
EPOCH = Epoch(epoch=1, train_loss=1, train_auc=0.7, valid_loss=1, valid_auc=0.7, seconds=1)


def node(name, cpus, cards, gigabytes=80, **others):
    return Node(cpus, cards, gpu_memory=gigabytes * GB, id=name, **others)


LAPTOP = [node("a", 4, 0)]
GPUS = [node("a", 16, 2), node("b", 16, 2)]


class Cluster:
    """Gives each fit the fullest card that holds it, on the emptiest node, as Ray does."""

    def __init__(self, folder, nodes, models=("sakt",), is_cluster=True, **flags):
        behaviours = dict.fromkeys(models, Behaviour())
        self.scheduler = Simulation(folder, behaviours, **{"trials": 200} | flags).scheduler
        self.said = []
        self.scheduler.progress.print_line = self.said.append
        search = SimpleNamespace(settings=self.scheduler.settings, data=SimpleNamespace(training=0))
        self.placement = Placement(search, self.scheduler, lambda *_: None, is_cluster)
        self.placement.nodes = nodes
        self.cards = [Place(one.id, str(index)) for one in nodes for index in range(one.gpus)]
        self.fits = {}  # (resources, place) by plan's trial and model

    def start_all(self):
        started = []
        while next_fit := self.placement.next_fit():
            started.append(next_fit)
        for plan, resources in started:
            place = self._place(resources)
            self.fits[plan.key] = SimpleNamespace(plan=plan, resources=resources, place=place)
            self.placement.on_result(plan, FitReport(state="running", place=place))
        return [self.fits[plan.key] for plan, _ in started]

    def fail(self, fit, gpu_fault=None, **others):
        del self.fits[fit.plan.key]
        report = FitReport(
            state="failed", error="CUDA", gpu_fault=gpu_fault, place=fit.place, **others
        )
        assert self.placement.on_result(fit.plan, report)

    def _place(self, resources):
        if not resources.gpus or resources.workers > 1:
            return Place()
        used = Counter()
        for fit in self.fits.values():
            used[fit.place] += fit.resources.gpu_steps
            used[fit.place.node_id] += fit.resources.gpu_steps
        with_room = [
            card
            for card in self.cards
            if card.node_id not in resources.excluded_nodes
            and used[card] + resources.gpu_steps <= WHOLE_CARD
        ]
        return min(with_room, key=lambda card: (used[card.node_id], -used[card]))


@pytest.fixture
def needs(monkeypatch):
    """The gigabytes that a trial needs, by its number. The others need 3."""
    gigabytes = {}
    monkeypatch.setattr(
        placement_module, "estimate_gpu_bytes", lambda plan, _: gigabytes.get(plan.trial, 3) * GB
    )
    return gigabytes


@pytest.fixture
def cluster(tmp_path, needs):
    made = []

    def make(nodes, **flags):
        made.append(Cluster(tmp_path, nodes, **flags))
        return made[-1]

    with quiet_optuna():
        yield make
    for one in made:
        one.scheduler.writer.close()


@pytest.mark.parametrize(
    ("nodes", "flags", "expected"),
    [
        (LAPTOP, {}, ("actor", 0, 4)),
        (LAPTOP, {"workers_per_trial": 2}, ("train", 0, 2)),
        (LAPTOP, {"cpus_per_worker": 3}, ("actor", 0, 1)),
        (LAPTOP, {"launcher": "train"}, ("train", 0, 4)),
        (GPUS, {}, ("train", 0.125, 32)),
        (GPUS, {"cpus_per_worker": 4}, ("train", 0.5, 8)),
        ([node("a", 6, 1, gigabytes=10)], {}, ("train", 0.3332, 3)),
        ([node("a", 6, 1, memory=13 * GB)], {}, ("train", 0.25, 4)),
        ([node("a", 2, 1, gigabytes=1)], {}, ("train", 1, 1)),
        (GPUS, {"models": ["trees"]}, ("actor", 0, 32)),
        (GPUS, {"models": ["trees"], "gpus_per_worker": 1}, ("actor", 0, 32)),
        (GPUS, {"gpus_per_worker": 1}, ("train", 1, 4)),
        (GPUS, {"gpus_per_worker": 0.25}, ("actor", 0.25, 16)),
        (GPUS, {"gpus_per_worker": 0.4}, ("actor", 0.4, 8)),
        (GPUS, {"gpus_per_worker": 0}, ("actor", 0, 32)),
        (GPUS, {"workers_per_trial": 3}, ("train", 1, 1)),
    ],
)
def test_the_launcher_the_gpus_and_the_trials_at_a_time(nodes, flags, expected, cluster):
    search = cluster(nodes, **flags)
    fits = search.start_all()
    (resources,) = {fit.resources for fit in fits}
    assert (resources.launcher, resources.gpus, len(fits)) == expected
    (model,) = search.scheduler.searches.values()
    assert search.placement.concurrency(model.study.space) == len(fits)


def test_a_gpu_that_was_asked_for_is_waited_for(cluster):
    assert cluster(LAPTOP, gpus_per_worker=1).start_all() == []


def test_trials_without_a_gpu_fill_the_cpus_that_the_others_leave(cluster):
    fits = cluster([node("a", 5, 1)], models=["sakt", "trees"], gpus_per_worker=0.5).start_all()
    assert Counter(fit.plan.config.name for fit in fits) == {"sakt": 2, "trees": 3}


@pytest.mark.parametrize("flag", ["max_concurrent", "trials"])
@pytest.mark.parametrize("trials", [3, 8, 12, 20, 48, 96])
@pytest.mark.parametrize("node_count", [1, 8])
def test_trials_spread_over_the_cards_before_they_share_one(node_count, trials, flag, cluster):
    nodes = [node(str(name), 96 // node_count, 8 // node_count) for name in range(node_count)]
    fits = cluster(nodes, **{flag: trials}).start_all()
    fits_by_card = Counter(fit.place for fit in fits)
    assert len(fits) == trials
    assert len(fits_by_card) == min(trials, 8)
    assert max(fits_by_card.values()) - min(fits_by_card.values()) <= 1


def test_the_next_trial_takes_the_share_of_the_last_so_that_its_worker_is_reused(cluster):
    search = cluster([node("a", 96, 8)], max_concurrent=12)
    for fit in search.start_all():
        search.fail(fit)
        (successor,) = search.start_all()
        assert (successor.resources, successor.place) == (fit.resources, fit.place)


def test_a_trial_that_has_a_card_to_itself_leaves_room_for_a_latecomer():
    flags = SearchSettings.check({})
    nodes = [node("a", 16, 2)]
    grants = []
    for card in "0101":
        share = Cards(flags, nodes, grants).choose_share(3 * GB, fits_to_start=1)
        grants.append(
            Grant(trial_resources(flags, nodes, share.steps / WHOLE_CARD), Place("a", card))
        )
    assert [grant.resources.gpus for grant in grants] == [5 / 8, 5 / 8, 2 / 8, 2 / 8]


def test_a_large_trial_gets_the_memory_that_it_needs_and_is_not_overtaken(cluster, needs):
    needs[6] = 11
    search = cluster([node("a", 6, 1, gigabytes=24)])
    fits = search.start_all()
    for fit in fits[:2]:
        search.fail(fit)
        assert search.start_all() == []
    search.fail(fits[2])
    (large,) = search.start_all()
    assert (large.plan.trial, large.resources.gpus) == (6, pytest.approx(3 / 6, abs=1e-3))


def test_a_trial_that_only_the_large_cards_hold_goes_there(cluster, needs):
    needs.update(dict.fromkeys(range(1, 4), 30))
    search = cluster([node("small", 4, 2, gigabytes=16), node("large", 4, 2)], max_concurrent=4)
    assert [fit.place.node_id for fit in search.start_all()][1:] == ["large"] * 3


def test_one_small_node_does_not_set_the_share_for_the_others(cluster):
    fits = cluster([node("large", 96, 8), node("small", 4, 1, gigabytes=4)]).start_all()
    assert Counter((fit.place.node_id, fit.resources.gpus) for fit in fits) == {
        ("large", 0.0833): 96,
        ("small", 0.75): 1,
    }


def test_the_cores_beside_a_small_card_train_too(cluster):
    fits = cluster([node("a", 16, 1, gigabytes=4)], is_cluster=False).start_all()
    assert Counter(fit.resources.gpus > 0 for fit in fits) == {True: 1, False: 15}


def test_no_more_trials_overflow_than_the_small_cards_node_has_cores(cluster):
    nodes = [node("a", 16, 1, gigabytes=4), node("b", 64, 0, gigabytes=0)]
    assert len(cluster(nodes).start_all()) == 16


def test_a_confirmation_waits_for_the_card_on_which_its_trial_ran(cluster):
    search = cluster([node("a", 16, 1, gigabytes=4)], is_cluster=False, trials=1, seeds=3)
    (trial,) = search.start_all()
    del search.fits[trial.plan.key]
    search.placement.on_result(trial.plan, FitReport(state="complete", curve=[EPOCH]))
    assert [(fit.plan.is_repeat, fit.resources.gpus > 0) for fit in search.start_all()] == [
        (True, True)
    ]


def test_two_workers_on_a_machine_with_one_gpu_train_on_its_cpus(cluster):
    fits = cluster([node("a", 4, 1)], is_cluster=False, workers_per_trial=2).start_all()
    assert [fit.resources.gpus for fit in fits] == [0, 0]


def test_two_workers_never_wait_for_more_than_the_cards_hold(cluster, needs):
    needs[0] = 30
    search = cluster([node("a", 2, 1), node("b", 2, 1, gigabytes=16)], workers_per_trial=2)
    assert [fit.plan.trial for fit in search.start_all()] == [0]


def test_two_workers_that_share_the_only_card_fail_if_it_is_too_small(cluster):
    search = cluster([node("a", 2, 1)], workers_per_trial=2, gpus_per_worker=0.5, trials=1)
    (fit,) = search.start_all()
    search.fail(fit, GpuFault.OUT_OF_MEMORY)
    assert [trial.state for trial in search.scheduler.trials] == ["failed"]


def test_a_trial_whose_node_may_have_left_can_go_to_any_other(cluster):
    search = cluster([node("small", 1, 1, gigabytes=16), node("large", 4, 1)], trials=1)
    (fit,) = search.start_all()
    assert fit.resources.excluded_nodes == ("small",)
    search.placement.on_worker_lost(fit.plan)
    plan, resources = search.placement.next_fit()
    assert (plan, resources.excluded_nodes) == (fit.plan, ())


def test_a_trial_that_is_crowded_out_gets_more_room_until_it_has_had_the_largest_card(cluster):
    nodes = [node("small", 4, 1, gigabytes=16), node("large", 1, 1)]
    search = cluster(nodes, trials=2)
    on_large, *on_small = search.start_all()
    attempts = []
    while on_small:
        (fit,) = on_small
        attempts.append((fit.place.node_id, fit.resources.gpus))
        search.fail(fit, GpuFault.OUT_OF_MEMORY)
        on_small = search.start_all()
    assert attempts == [("small", 0.25), ("small", 0.5), ("small", 1)]
    assert search.scheduler.trials == []

    search.fail(on_large)
    (fit,) = search.start_all()
    assert (fit.plan.trial, fit.place.node_id) == (1, "large")
    search.fail(fit, GpuFault.OUT_OF_MEMORY)
    assert [trial.state for trial in search.scheduler.trials] == ["failed", "failed"]


@pytest.mark.parametrize("flags", [{}, {"gpus_per_worker": 0.25}])
def test_a_card_in_exclusive_mode_gets_one_trial_and_the_others_wait(flags, cluster):
    search = cluster([node("a", 4, 1)], trials=2, **flags)
    first, second = search.start_all()
    search.fail(second, GpuFault.BUSY, fatal=DeviceError("busy or unavailable"))
    assert not any(fit.resources.gpus for fit in search.start_all())
    assert search.scheduler.trials == []
    if flags:
        search.fail(first)
        assert [fit.resources.gpus for fit in search.start_all()] == [1]


@pytest.mark.parametrize("fault", list(GpuFault))
def test_a_gpu_that_no_one_asked_for_hands_its_trial_to_the_cpus(fault, cluster):
    search = cluster([node("a", 1, 1)], is_cluster=False)
    (fit,) = search.start_all()
    search.fail(fit, fault)
    (again,) = search.start_all()
    assert (again.plan, again.resources.gpus) == (fit.plan, 0)


@pytest.mark.parametrize("flags", [{}, {"is_cluster": False, "gpus_per_worker": 1}])
def test_a_gpu_that_was_rented_or_asked_for_fails_loudly(flags, cluster):
    search = cluster([node("a", 1, 1)], **flags)
    (fit,) = search.start_all()
    with pytest.raises(DeviceError, match="too old"):
        search.fail(fit, GpuFault.BROKEN, fatal=DeviceError("The driver is too old."))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    shapes=st.lists(
        st.tuples(st.integers(1, 32), st.integers(1, 4), st.sampled_from([4, 16, 80])),
        min_size=1,
        max_size=3,
    ),
    gigabytes=st.floats(0.5, 100),
    fits=st.integers(1, 50),
)
def test_a_share_holds_its_need_on_every_node_that_it_may_go_to(shapes, gigabytes, fits):
    nodes = [node(str(name), *shape) for name, shape in enumerate(shapes)]
    share = Cards(SearchSettings.check({}), nodes).choose_share(gigabytes * GB, fits)
    allowed = [one for one in nodes if one.id not in share.excluded_nodes]
    largest = max(one.gpu_memory for one in nodes)
    assert allowed and 0 < share.steps <= WHOLE_CARD
    for one in allowed:
        assert (share.steps + 1) / WHOLE_CARD * one.gpu_memory >= min(gigabytes * GB, largest)
