import pytest

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings
from ktray.tuning.resources import LARGE_DATA, Capacity, Nodes, make_plan

LAPTOP = Capacity([Nodes(4, 0)], is_local=True)
GPUS = Capacity([Nodes(0, 0), Nodes(16, 2, count=2)])
SCALED_TO_ZERO = Capacity([Nodes(0, 0)], scalable=[Nodes(0, 0), Nodes(8, 1, count=100)])


def planned(capacity, responses=1000, **flags):
    settings = SearchSettings.check(flags)
    plan = make_plan(settings, capacity, responses)
    return plan.launcher, plan.gpus, plan.concurrency(capacity, settings, models=2)


@pytest.mark.parametrize(
    ("capacity", "flags", "expected"),
    [
        (LAPTOP, {}, ("actor", 0, 4)),
        (LAPTOP, {"responses": LARGE_DATA}, ("train", 0, 4)),
        (LAPTOP, {"workers_per_trial": 2}, ("train", 0, 2)),
        (LAPTOP, {"cpus_per_worker": 3}, ("actor", 0, 1)),
        (LAPTOP, {"max_concurrent": 50}, ("actor", 0, 4)),
        (LAPTOP, {"launcher": "train", "max_concurrent": 1}, ("train", 0, 1)),
        (GPUS, {}, ("train", 1, 4)),
        (GPUS, {"gpus_per_worker": 0.25}, ("actor", 0.25, 16)),
        (GPUS, {"gpus_per_worker": 0.4}, ("actor", 0.4, 8)),
        (GPUS, {"gpus_per_worker": 0}, ("actor", 0, 32)),
        (GPUS, {"workers_per_trial": 3}, ("train", 1, 1)),
        (SCALED_TO_ZERO, {}, ("train", 1, 20)),
        (SCALED_TO_ZERO, {"max_concurrent": 50}, ("train", 1, 50)),
        (Capacity([Nodes(2, 0)]), {"gpus_per_worker": 1, "max_wait": "1m"}, ("train", 1, 1)),
    ],
)
def test_the_launcher_the_gpus_and_the_trials_at_a_time(capacity, flags, expected):
    assert planned(capacity, **flags) == expected


@pytest.mark.parametrize(
    ("capacity", "flags", "words"),
    [
        (LAPTOP, {"gpus_per_worker": 0.5, "max_wait": 5}, "this machine has none"),
        (Capacity([Nodes(2, 0)]), {"gpus_per_worker": 1}, "the cluster has none.*--max-wait"),
        (LAPTOP, {"workers_per_trial": 5}, "has 4 CPU"),
        (GPUS, {"cpus_per_worker": 20}, "--cpus-per-worker"),
        (LAPTOP, {"workers_per_trial": 2, "launcher": "actor"}, "one worker a trial"),
    ],
)
def test_what_could_never_run_is_refused(capacity, flags, words):
    with pytest.raises(InputError, match=words):
        planned(capacity, **flags)
