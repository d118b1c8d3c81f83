"""Which fit is next and when a search ends, on the real scheduler with a simulated clock."""

import itertools
import math
import random
import tempfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tuning.simulated import Behaviour, Simulation


def flat(score, seconds=4.0, **others):
    return Behaviour(seconds, lambda plan: score, **others)


def noisy(score, seconds=4.0, **others):
    return Behaviour(
        seconds, lambda plan: score + random.Random(plan.trial).random() / 200, **others
    )


def rising(until):
    return Behaviour(score=lambda plan: 0.8 + 0.002 * min(plan.trial, until))


THREE = {"trees": noisy(0.80, 3), "dkt": noisy(0.80, 6), "sakt": noisy(0.76, 8)}


def winner_has_final_fits(run, model):
    search = run.scheduler.searches[model]
    return all(search.key(fit) in search.stored_keys for fit in search.final_fits(search.winner()))


@pytest.mark.parametrize("metric", ["auc", "log-loss"])
def test_each_model_goes_through_its_phases_in_order(tmp_path, metric):
    run = Simulation(tmp_path, THREE, trials=5, folds=2, seeds=2, metric=metric).run()
    assert [plan.trial for plan in run.trials()[:2]] == [0, 0]
    for model, search in run.scheduler.searches.items():
        made = [made for made in run.made if made.plan.config.name == model]
        phases = [list(fits) for _, fits in itertools.groupby(made, _kind)]
        assert [len(fits) for fits in phases] == [5, 3 * len(search.finalists), 2]
        for earlier, later in itertools.pairwise(phases):
            assert max(fit.ended for fit in earlier) <= min(fit.began for fit in later)
        assert {(fit.plan.trial, fit.epochs) for fit in phases[2]} == {(search.winner().number, 5)}


def _kind(made):
    return made.plan.is_repeat, made.plan.is_final


def test_the_bare_command_tunes_only_the_models_that_are_close_and_gaining(tmp_path):
    models = {"trees": flat(0.80), "dkt": rising(until=4), "sakt": flat(0.76)}
    run = Simulation(tmp_path, models, workers=1).run()
    assert len(run.trials("sakt")) == 1
    assert len(run.trials("trees")) <= 3
    assert 5 < len(run.trials("dkt")) < 10
    # The runners-up of dkt are close enough to the best to be worth having in the ensemble.
    final_fits = Counter(made.plan.config.name for made in run.final_fits())
    assert final_fits == {"trees": 1, "dkt": 3, "sakt": 1}


def test_the_bare_command_ends_even_if_every_trial_gains(tmp_path):
    assert len(Simulation(tmp_path, {"dkt": rising(until=1000)}).run().trials()) == 40


@pytest.mark.parametrize("flags", [{}, {"trials": 20}, {"time_limit": 25}])
def test_a_cluster_is_filled(tmp_path, flags):
    run = Simulation(tmp_path, THREE, workers=48, **flags).run()
    assert sum(made.began == 0 for made in run.made) == 48


@pytest.mark.parametrize("metric", ["auc", "log-loss"])
def test_under_a_limit_the_time_goes_to_the_models_near_the_top(tmp_path, metric):
    models = {"sakt": flat(0.795, 20), "trees": flat(0.70, 5), "dkt": flat(0.80, 5)}
    run = Simulation(tmp_path, models, workers=1, time_limit=300, metric=metric).run()
    assert [plan.config.name for plan in run.trials()[:3]] == ["trees", "dkt", "sakt"]
    assert len(run.trials("dkt")) > 5 * len(run.trials("trees"))
    assert len(run.trials("sakt")) >= 2
    assert 280 < run.ends_at <= 300


def test_a_model_that_keeps_improving_keeps_the_worker(tmp_path):
    models = {"trees": flat(0.8), "dkt": rising(until=1000)}
    run = Simulation(tmp_path, models, workers=1, time_limit=100).run()
    assert {plan.config.name for plan in run.trials()[-10:]} == {"dkt"}


def test_a_model_whose_fit_would_not_end_in_time_is_left_out(tmp_path):
    models = {"akt": flat(0.9, 130), "trees": flat(0.8, 10)}
    run = Simulation(tmp_path, models, workers=1, time_limit=100).run()
    assert not run.trials("akt")


def test_a_first_trial_that_would_take_all_the_time_leaves_room_for_its_final_fit(tmp_path):
    run = Simulation(tmp_path, {"dkt": flat(0.8, 80)}, workers=1, time_limit=90).run()
    assert winner_has_final_fits(run, "dkt")
    assert run.ends_at <= 90


def test_folds_under_a_limit_use_the_time_and_reserve_none_for_finalists_that_do_not_exist(
    tmp_path,
):
    run = Simulation(tmp_path, THREE, folds=5, final_fit=False, time_limit=90).run()
    assert len(run.trials()) > len(THREE)
    assert 75 < run.ends_at <= 90
    for search in run.scheduler.searches.values():
        assert len(search.scored_fits(search.winner())) == 5


def test_time_that_was_reserved_and_not_needed_goes_back_to_trials(tmp_path):
    def score(plan):
        return math.nan if plan.fold in (1, 2, 3, 4) else 0.8  # So confirming takes no time.

    run = Simulation(tmp_path, {"dkt": Behaviour(8, score)}, 1, folds=5, time_limit=200).run()
    first_confirmation = next(made for made in run.made if made.plan.is_repeat)
    assert any(
        made.began > first_confirmation.began for made in run.made if not made.plan.is_repeat
    )
    assert run.ends_at <= 200


def test_a_run_that_has_spent_its_limit_makes_no_fit_when_it_is_resumed(tmp_path):
    Simulation(tmp_path, THREE, time_limit=120).run()
    assert not Simulation(tmp_path, THREE, now=5000, time_limit=120, by="school").run().made


def test_a_larger_limit_gives_a_resumed_run_the_difference(tmp_path):
    Simulation(tmp_path, THREE, time_limit=120).run()
    resumed = Simulation(tmp_path, THREE, now=5000, time_limit=180).run()
    assert resumed.trials()
    assert 45 < resumed.ends_at - 5000 <= 60


def test_a_killed_run_gets_the_rest_of_its_limit(tmp_path):
    Simulation(tmp_path, THREE, time_limit=200).run(killed_at=120)
    resumed = Simulation(tmp_path, THREE, now=5000, time_limit=200).run()
    assert 65 < resumed.ends_at - 5000 < 90


def test_a_limit_that_passes_between_two_questions_only_ends_the_search(tmp_path):
    run = Simulation(tmp_path, THREE, workers=1, time_limit=100).run(killed_at=30)
    assert run.scheduler.has_work()
    run.now = 101
    assert run.scheduler.suggest() is None
    assert not run.scheduler.has_work()


def test_folds_that_have_finished_count_though_no_finalist_has_them_all(tmp_path):
    def score(plan):
        if plan.fold == 4:
            return math.nan
        return {0: 0.801, 1: 0.80}[plan.trial] + (0.01 if plan.fold and plan.trial else 0)

    run = Simulation(tmp_path, {"dkt": Behaviour(score=score)}, trials=2, folds=5).run()
    search = run.scheduler.searches["dkt"]
    assert search.scored_fits(search.winner()) == [(1, fold, 0) for fold in range(4)]


@pytest.mark.parametrize("flags", [{"trials": 5}, {"trials": 40}, {"time_limit": 3600}, {}])
def test_a_small_space_is_a_grid_in_which_each_point_is_tried_once_and_whole(tmp_path, flags):
    def score(plan):
        return 0.8 if plan.config.values["memory_slots"] == 2 else 0.6

    models = {"dkvmn": Behaviour(score=score, space={"memory_slots": [2, 5, 10, 20, 50]})}
    run = Simulation(tmp_path, models, workers=1, seeds=2, **flags).run()
    tried = [plan.config.values["memory_slots"] for plan in run.trials()]
    assert sorted(tried) == [2, 5, 10, 20, 50]
    assert {trial.state for trial in run.scheduler.trials} == {"complete"}


@pytest.mark.parametrize("workers", [1, 8])
def test_no_combination_of_a_larger_space_is_tried_twice_even_over_a_resume(tmp_path, workers):
    space = {"memory_slots": [2, 5, 10, 20, 50], "key_dim": {"low": 1, "high": 5}}
    models = {"dkvmn": noisy(0.8, space=space)}
    Simulation(tmp_path, models, workers, trials=24).run(killed_at=7)
    run = Simulation(tmp_path, models, workers, trials=24).run()
    assert len({repr(trial.config) for trial in run.scheduler.trials}) == 24


def test_a_final_fit_that_fails_is_not_tried_again(tmp_path):
    models = {"dkt": Behaviour(score=lambda plan: math.nan if plan.is_final else 0.8)}
    run = Simulation(tmp_path, models, trials=1).run()
    assert len(run.final_fits()) == 1
    assert run.folder.fit_keys() == {"dkt-trial0-fold0-seed0"}
    assert not Simulation(tmp_path, models, trials=1).run().made


@pytest.mark.parametrize("flags", [{}, {"trials": 12}, {"trials": 4, "folds": 3}])
def test_the_time_left_is_unknown_at_first_and_then_within_a_factor_of_two(tmp_path, flags):
    models = {name: noisy(0.8, 2, compiling=10) for name in THREE}
    run = Simulation(tmp_path, models, **flags).run()
    seen = set()
    for made, (now, estimate) in zip(run.made, run.estimates, strict=True):
        seen.add(made.plan.config.name)
        if len(seen) < len(models):
            assert estimate is None
        else:
            assert 0.5 < estimate / (run.ends_at - now) < 2


def test_failed_trials_give_no_estimate_of_the_time_left(tmp_path):
    run = Simulation(tmp_path, {"dkt": flat(math.nan)}, time_limit=3600).run()
    assert {estimate for _, estimate in run.estimates} == {None}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    limit=st.sampled_from([None, 30, 60, 150]),
    trials=st.sampled_from([None, 1, 3, 7]),
    folds=st.sampled_from([1, 2, 5]),
    seeds=st.sampled_from([1, 2]),
    final_fit=st.booleans(),
    workers=st.sampled_from([1, 2, 5]),
    killed_at=st.none() | st.floats(0, 80),
)
def test_any_budget_is_kept_and_no_fit_is_lost_or_made_twice(
    limit, trials, folds, seeds, final_fit, workers, killed_at
):
    flags = {"time_limit": limit, "trials": trials, "folds": folds, "seeds": seeds}
    flags |= {"final_fit": final_fit, "workers": workers}
    with tempfile.TemporaryDirectory() as folder:
        runs = [Simulation(folder, THREE, **flags).run(killed_at or math.inf)]
        if killed_at:
            runs.append(Simulation(folder, THREE, now=1000, **flags).run())
        assert not Simulation(folder, THREE, now=2000, **flags).run().made

    last = runs[-1]
    assert max(Counter(made.plan.key for run in runs for made in run.made).values()) == 1
    assert len(last.scheduler.trials) == sum(len(run.trials()) for run in runs)
    assert any(search.winner() for search in last.scheduler.searches.values())
    if limit and not killed_at:
        assert last.ends_at <= limit * 1.05  # The first fits begin before any has been timed.
    for model, search in last.scheduler.searches.items():
        assert len(search.study.trials) <= (trials or math.inf)
        if limit is None:
            assert trials in (None, len(search.study.trials))
            assert len(search.scored_fits(search.winner())) == folds * seeds
        is_roomy = limit is None or (limit >= 60 and folds == 1)
        if search.winner() and is_roomy:
            assert winner_has_final_fits(last, model)
