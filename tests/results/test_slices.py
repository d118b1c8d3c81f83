import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.statistics import gap_rate
from ktray import run_search
from ktray.data.dataset import load_dataset
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.report import write_report
from ktray.results.monotonicity import around_right_answers, right_answer_lowers
from ktray.results.slices import hard_slices, score_slices
from ktray.runs.folder import RunFolder
from ktray.sequences.encoded import EncodedDataset
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import dataset_of, small_simulation


@pytest.fixture(scope="module")
def schools(tmp_path_factory):
    """Four schools and two tiny ones. In 007, half of the answers are coin flips."""
    log = log_of(small_simulation(students=500).interactions)
    rng = np.random.default_rng(0)
    number = log["student"].str[1:].astype(int)
    log["school"] = np.array(["007", "<b>", "=c", "d"])[number % 4]
    log.loc[number > 470, "school"] = np.where(number[number > 470] % 2, "tiny", "")
    noisy = (log["school"] == "007") & (rng.random(len(log)) < 0.5)
    log.loc[noisy, "correct"] = rng.integers(2, size=noisy.sum(), dtype=np.int8)
    log = log.sample(frac=1, random_state=0)
    return log, write_log(log, tmp_path_factory.mktemp("schools") / "log.csv")


@pytest.fixture(scope="module")
def run(schools):
    flags = {"model": "logistic", "trials": 1, "max_epochs": 3, "launcher": "local", "by": "school"}
    return RunFolder.open(run_search(schools[1], results=schools[1].parent, **flags).path)


def test_the_hard_slices_are_what_a_loop_over_the_log_finds():
    dataset = dataset_of(small_simulation(students=60, items=400).interactions)
    log = log_of(dataset.interactions)
    in_test = dataset.folds[dataset.interactions.table["student"].cat.codes] == TEST
    counts = log["item"][~in_test].value_counts()
    expected = []
    for _, history in log[in_test].groupby("student"):
        skills = set()
        items = set()
        for position, row in enumerate(history.itertuples()):
            row_skills = set(row.skill.split("~~"))
            count = counts.get(row.item, 0)
            expected.append(
                [
                    position < 5,
                    not row_skills <= skills,
                    0 < count < 10,
                    not count,
                    row.item in items,
                ]
            )
            skills = skills | row_skills
            items = items | {row.item}
    masks = np.stack([*hard_slices(EncodedDataset.of(dataset)).values()], 1)
    assert masks.tolist() == expected
    assert masks.any(0).all()


def test_each_score_equals_scikit_learns_on_the_same_rows(run, schools):
    school = schools[0].groupby("student")["school"].first()
    slices = run.read_table("slices").set_index(["model", "slice"])
    for model in ("logistic", "mean"):
        test = run.read_predictions(model, "test")
        school_of_row = test["student"].astype(str).map(school)
        masks = {
            f"school = {name}": school_of_row == name for name in ("007", "<b>", "=c", "d")
        } | {
            "school: 2 small groups, pooled": school_of_row.isin(["tiny", ""]),
            "first five responses": test["position"] < 5,
            "repeats of an item": test.duplicated(["student", "item"]),
        }
        for name, mask in masks.items():
            row = slices.loc[model, name]
            correct = test["correct"][mask]
            p = test["probability"][mask]
            assert row[
                ["responses", "auc", "log_loss", "overprediction"]
            ].tolist() == pytest.approx(
                [mask.sum(), roc_auc_score(correct, p), log_loss(correct, p), (p - correct).mean()],
                abs=1e-6,
            )
            assert "pooled" in name or row["auc_low"] < row["auc"] < row["auc_high"]


def test_a_school_with_noisier_answers_shows_as_a_gap_in_the_table_and_the_report(run):
    groups = run.read_table("slices").query("model == 'logistic'").set_index("slice")
    assert groups["gap"].idxmin() == groups["p_holm"].idxmin() == "school = 007"
    assert groups.loc["school = 007", "gap_high"] < 0
    assert groups.loc["school = 007", "p_holm"] < 0.001
    page = run.report.read_bytes().decode()
    assert "school = &lt;b&gt;" in page
    assert "2 small groups, pooled" in page
    assert "tiny" not in page
    assert write_report(run) == []


def test_evaluate_gives_the_same_groups(run, schools, tmp_path, capsys):
    log = schools[0]
    test = run.read_predictions("mean", "test")
    data = write_log(log[log["student"].isin(test["student"])], tmp_path / "test.csv")
    ktray("evaluate", run.root, "--data", data, "--by", "school", "--json")
    evaluated = pd.DataFrame(json.loads(capsys.readouterr().out)["slices"])
    stored = run.read_table("slices").query("model == 'logistic'").dropna(subset="groups")
    assert evaluated["slice"].tolist() == stored["slice"].tolist()
    assert evaluated["auc"].tolist() == pytest.approx(stored["auc"].tolist(), abs=1e-5)
    ktray("evaluate", run.root, "--data", data, "--by", "school")
    assert ", gap -0." in capsys.readouterr().out


def test_by_changes_nothing_that_a_model_sees_and_names_a_column_that_is_not_there(schools):
    plain = load_dataset(schools[1])
    grouped = load_dataset(schools[1], by="school")
    assert replace(grouped, groups=None).data_hash == plain.data_hash
    assert load_dataset(schools[1], by="skill").groups.equals(plain.interactions.table["skill"])
    with pytest.raises(InputError, match=r"no column 'district', which --by names.*'school'"):
        load_dataset(schools[1], by="district")
    with pytest.raises(InputError, match="names the outcome"):
        load_dataset(schools[1], by="correct")


def test_a_group_a_student_names_nobody(run):
    test = run.read_predictions("mean", "test")
    table = score_slices(test, {"mean": test["probability"].to_numpy()}, {}, test["student"])
    assert table["slice"].tolist() == [f"student: {test['student'].nunique()} small groups, pooled"]


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "students"), [(5, 40), (12, 12)])
def test_groups_that_differ_only_in_ability_seldom_show_a_gap(groups, students):
    # Of 300 at 5%, 6 to 26 have one, 99 times in 100.
    assert 0.02 <= gap_rate(groups, students, 0, 300, np.random.default_rng(0)) <= 0.087


@pytest.mark.parametrize(("weight", "share"), [(1, 0), (0, 0), (-1, 1)])
def test_the_monotonicity_check_counts_the_right_answers_that_lower_a_prediction(
    prepared, weight, share
):
    def model(skills, correct, items, *_):
        return torch.sigmoid(0.05 * weight * (correct.cumsum(1) - correct) + items)

    around = around_right_answers(model, prepared.histories, prepared.scored_windows(TEST))
    assert right_answer_lowers(around) == share


def test_groups_are_in_the_order_of_their_numbers():
    student = np.arange(5 * 120) // 10
    responses = pd.DataFrame({"student": student, "correct": np.arange(len(student)) % 2})
    grades = pd.Series(np.array(["10", None, "2", "20", "5"])[student % 5], name="grade")
    slices = score_slices(responses, {"model": np.full(len(student), 0.5)}, {}, grades)
    assert slices["slice"].tolist() == [*(f"grade = {n}" for n in (2, 5, 10, 20)), "grade is empty"]
