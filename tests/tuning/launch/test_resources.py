import pytest

from ktray.errors import InputError
from ktray.runs.settings import SearchSettings
from ktray.tuning.launch import resources
from ktray.tuning.launch.resources import Node, check_this_machine

LAPTOP = Node(4, 0)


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
    monkeypatch.setattr(resources, "this_machine", lambda: LAPTOP)
    with pytest.raises(InputError, match=words):
        check_this_machine(SearchSettings.check(flags))
