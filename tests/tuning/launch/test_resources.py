import pytest

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings
from ktray.tuning.launch import resources
from ktray.tuning.launch.resources import Node, Workload, check_this_machine, trial_resources

LAPTOP = [Node(4, 0)]
GPUS = [Node(16, 2, gpu_memory=80e9)] * 2


def resources_for(nodes, uses_gpu=True, **flags):
    workload = Workload(gpu_bytes=3e9)
    return trial_resources(SearchSettings.check(flags), nodes, workload, uses_gpu)


@pytest.mark.parametrize(
    ("nodes", "flags", "expected"),
    [
        (LAPTOP, {}, ("actor", 0, 4)),
        (LAPTOP, {"workers_per_trial": 2}, ("train", 0, 2)),
        (LAPTOP, {"cpus_per_worker": 3}, ("actor", 0, 1)),
        (LAPTOP, {"launcher": "train"}, ("train", 0, 4)),
        (GPUS, {}, ("train", 0.125, 32)),
        (GPUS, {"cpus_per_worker": 4}, ("train", 0.5, 8)),
        ([Node(16, 1, gpu_memory=10e9)], {}, ("train", 0.3333, 3)),
        ([Node(16, 1, memory=13e9)], {}, ("train", 0.25, 4)),
        ([Node(16, 1, gpu_memory=1e9)], {}, ("train", 1, 1)),
        (GPUS, {"uses_gpu": False}, ("actor", 0, 32)),
        (GPUS, {"uses_gpu": False, "gpus_per_worker": 1}, ("actor", 0, 32)),
        (GPUS, {"gpus_per_worker": 1}, ("train", 1, 4)),
        (GPUS, {"gpus_per_worker": 0.25}, ("actor", 0.25, 16)),
        (GPUS, {"gpus_per_worker": 0.4}, ("actor", 0.4, 8)),
        (GPUS, {"gpus_per_worker": 0}, ("actor", 0, 32)),
        (GPUS, {"workers_per_trial": 3}, ("train", 1, 1)),
        ([], {"gpus_per_worker": 1}, ("train", 1, 0)),
    ],
)
def test_the_launcher_the_gpus_and_the_trials_at_a_time(nodes, flags, expected):
    trial = resources_for(nodes, **flags)
    assert (trial.launcher, trial.gpus, trial.slots(nodes)) == expected


def test_trials_without_a_gpu_fill_the_cpus_that_the_others_leave():
    nodes = [Node(4, 1)]
    on_gpu, on_cpu = (
        resources_for(nodes, uses_gpu=uses, gpus_per_worker=0.5) for uses in (True, False)
    )
    assert on_gpu.has_room(nodes, [on_gpu, on_cpu, on_cpu])
    assert not on_gpu.has_room(nodes, [on_gpu, on_gpu])
    assert on_cpu.has_room(nodes, [on_gpu, on_gpu, on_cpu])
    assert not on_cpu.has_room(nodes, [on_gpu, on_gpu, on_cpu, on_cpu])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"gpus_per_worker": 0.5, "max_wait": 5}, "this machine has none"),
        ({"workers_per_trial": 5}, "has 4 CPU"),
        ({"cpus_per_worker": 20}, "--cpus-per-worker"),
        ({"workers_per_trial": 2, "launcher": "actor"}, "one worker a trial"),
        ({"workers_per_trial": 2, "launcher": "local"}, "one worker a trial"),
    ],
)
def test_what_this_machine_could_never_run_is_refused(flags, words, monkeypatch):
    monkeypatch.setattr(resources, "this_machine", lambda: LAPTOP[0])
    with pytest.raises(InputError, match=words):
        check_this_machine(SearchSettings.check(flags), Workload(gpu_bytes=1))
