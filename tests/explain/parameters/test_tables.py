"""The tables of items and skills, as searches, resumes and refits write them."""

import codecs
import html
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ktray import Predictor, run_search
from ktray.data.dataset import load_dataset
from ktray.explain.drawing import Rendered
from ktray.explain.parameters import log_parts, tables
from ktray.explain.parameters.abilities import first_attempts
from ktray.explain.parameters.bkt_skills import bkt_skill_table
from ktray.explain.parameters.irt_skills import irt_skill_table
from ktray.explain.parameters.items import item_table
from ktray.export.member import members_of
from ktray.mastery.estimates import mastery_in_state
from ktray.models.layers.traits import Rates
from ktray.report import page, write_report
from ktray.runs.folder import RunFolder
from ktray.runs.weights import load_model
from ktray.sequences.encoded import EncodedDataset
from ktray.serving.loading import load_export
from tests.served_models import copy_run, ktray, write_log
from tests.small_runs import make_run, simulated_log

FORMULA = '=1+1, "분수" <script>alert(1)</script> ' + "of a long sentence " * 8 + "ends."
FLIPPED = {"q07": FORMULA, "q30": "007"}


@pytest.fixture(scope="module")
def log():
    """About 200 responses an item, with two wrong keys and three items that tell nothing."""
    log = simulated_log().astype({"student": str, "skill": str, "item": str})
    log["correct"] = log["correct"].mask(log["item"].isin(FLIPPED), 1 - log["correct"])
    log.loc[log["item"] == "q01", "correct"] = 1
    log.loc[log["item"] == "q02", "correct"] = 0
    log.loc[log.index[log["item"] == "q07"][::50], "item"] = "rare"
    log.loc[log.index[::500], "item"] = None
    return log.replace({"item": FLIPPED})


@pytest.fixture(scope="module")
def run(log, tmp_path_factory):
    place = tmp_path_factory.mktemp("tables") / "run"
    return make_run(place, write_log(log, place.with_suffix(".csv")), ("irt", "bkt"), trials=1)


@pytest.fixture(scope="module")
def data(log):
    return EncodedDataset.of(load_dataset(log))


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr(page, "render", lambda *_: Rendered(b"<svg></svg>", b"png"))


def read(run, name):
    table = pd.read_csv((run.explain / f"{name}.csv").path, dtype={"item": str, "skill": str})
    return table.replace(f"'{FORMULA}", FORMULA).set_index(table.columns[0])


def item_section(run):
    assert write_report(run) == []
    return re.search('<section id="items">.*?</section>', run.report.read_bytes().decode(), re.S)[0]


def test_wrong_keys_and_no_other_items_are_flagged(run):
    items = read(run, "irt-items")
    assert set(items.index[items["suspect"]]) == set(items.index[:2]) == set(FLIPPED.values())
    assert (items["stronger_half_right"] < items["weaker_half_right"])[:2].all()
    assert items["discrimination"].median() > 0.5


def test_items_that_tell_nothing_have_wide_errors(run):
    items = read(run, "irt-items")
    errors = items[["difficulty_se", "discrimination_se"]]
    assert (errors.loc[["q01", "q02", "rare"]] > 2.5 * errors.median()).all(axis=None)
    assert items["difficulty"].agg(["idxmin", "idxmax"]).tolist() == ["q01", "q02"]


def test_the_counts_are_those_of_the_whole_file(run, log):
    counts = {
        "students": ("student", "nunique"),
        "responses": ("correct", "size"),
        "right": ("correct", "sum"),
    }
    by_skill = log.assign(skill=log["skill"].str.split("~~")).explode("skill").groupby("skill")
    for name, groups in {"irt-items": log.groupby("item"), "irt-skills": by_skill}.items():
        assert read(run, name)[list(counts)].to_dict() == groups.agg(**counts).to_dict()
    firsts = log.drop_duplicates(["student", "item"]).groupby("item")
    items = read(run, "irt-items")
    assert items["right_at_first"].to_dict() == firsts["correct"].sum().to_dict()
    assert items["skills"].to_dict() == firsts["skill"].first().to_dict()


def test_a_spreadsheet_keeps_ids_as_text(run):
    content = (run.explain / "irt-items.csv").read_bytes()
    assert content.startswith(codecs.BOM_UTF8)
    assert b"\"'=1+1" in content


def test_an_ability_does_not_depend_on_the_answer_that_it_is_paired_with(run, data):
    [member] = members_of(load_model(run, "irt"))
    history = data.histories.take(np.array([0]))
    items = np.arange(history.responses)
    changed = replace(history, correct=np.where(items == 5, 1 - history.correct, history.correct))
    shift = first_attempts(member, changed, items).ability
    shift -= first_attempts(member, history, items).ability
    np.testing.assert_allclose(shift[:6], shift[0], atol=1e-6)  # The mean is taken off them all.
    assert abs(shift[6] - shift[0]) > 0.01


def test_a_log_in_parts_gives_the_same_tables(run, data, monkeypatch):
    members = members_of(load_model(run, "irt"))
    whole = [item_table(members[0], data), irt_skill_table(members, data)]
    monkeypatch.setattr(log_parts, "RESPONSES_PER_PART", 3000)
    monkeypatch.setattr("ktray.explain.parameters.irt_skills.RESPONSES_PER_PART", 150)
    pd.testing.assert_frame_equal(item_table(members[0], data), whole[0], atol=0.0011)
    pd.testing.assert_frame_equal(irt_skill_table(members, data), whole[1], atol=0.0011)


def test_a_skills_figures_are_the_mastery_of_a_live_student(run):
    row = read(run, "irt-skills").loc["k03"]
    export = load_export(run.root.uri, "irt")
    skill = export.vocabulary.skills["k03"]
    state = export.module.start()
    mastery = [row["mastery_at_start"]]
    while mastery[-1] < 0.8:
        state = export.module.update(state, torch.tensor([skill]), torch.ones(1))
        mastery += list(mastery_in_state(list(export.module.members.children()), state, 0).mastery)
    assert mastery[1] == pytest.approx(row["mastery_after_right"], abs=0.001)
    assert len(mastery) - 1 == row["right_answers_to_master"]
    assert 0 < row["gain_from_practice"] < mastery[1] - mastery[0]


@pytest.mark.parametrize("times", ["dates", "none", "within a day", "plain numbers"])
def test_a_half_life_is_given_only_if_the_log_can_show_it(run, log, times):
    steps = np.arange(len(log))
    changed = {
        "dates": log,
        "none": log.drop(columns="time"),
        "within a day": log.assign(time=log["time"].min() + pd.to_timedelta(steps, "s")),
        "plain numbers": log.assign(time=steps * 10_000),
    }[times]
    members = members_of(load_model(run, "irt"))
    traits = members[0].model.traits
    traits.skill_rates.zero_()
    traits.common_rates.zero_()
    traits.initial_rates[Rates._fields.index("fade_by_time")] = np.log(2) / 12
    table = irt_skill_table(members, EncodedDataset.of(load_dataset(changed)))
    expected = 12 if times == "dates" else np.nan
    np.testing.assert_allclose(table["half_life_days"], expected)


def textbook_bkt(row, answers):
    known = row["prior"]
    for is_right in answers:
        right = known * (1 - row["slip"]) + (1 - known) * row["guess"]
        yield right
        known *= (1 - row["slip"]) / right if is_right else row["slip"] / (1 - right)
        known = known * (1 - row["forget"]) + (1 - known) * row["learn"]


def assert_textbook_bkt_predicts_alike(run, tolerance):
    predictor = Predictor.load(run.root.uri, "bkt")
    answers = [0, 0, 1, 0, 1, 1, 1, 0]
    table = read(run, "bkt-skills")
    assert sorted(table.index) == sorted(predictor.skills)
    for skill, row in table[:4].iterrows():
        history = [(skill, answer) for answer in answers]
        predicted = [predictor.predict(history[:end], [skill])[0] for end in range(len(answers))]
        assert list(textbook_bkt(row, answers)) == pytest.approx(predicted, abs=tolerance)


def test_textbook_bkt_predicts_as_the_model_does(run):
    assert_textbook_bkt_predicts_alike(run, 1e-6)
    assert not read(run, "bkt-skills")[["forget", "degenerate"]].any(axis=None)


def test_textbook_bkt_is_close_to_the_average_of_several_fits_that_forget(tmp_path):
    configs = {"bkt": {"forgetting": True, "learning_rate": 0.1, "batch_size": 16}}
    run = make_run(tmp_path / "run", models=("bkt",), configs=configs, trials=1, folds=3)
    assert len(load_model(run, "bkt").fits) == 3
    assert_textbook_bkt_predicts_alike(run, 0.005)


def test_a_stored_model_without_the_bound_is_marked_where_it_is_degenerate(run):
    saved = load_model(run, "bkt")
    saved.fits[0].weights["by_skill"][2, 2:4] = 5
    table = bkt_skill_table(saved)
    assert table["skill"][table["degenerate"]].tolist() == ["k02"]


def test_reporting_a_released_run_adds_the_table_of_its_bkt(tmp_path):
    archive = Path(__file__).parents[2] / "runs" / "released" / "format-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    run = RunFolder.open(tmp_path / "results" / "run")
    assert "--model irt" in item_section(run)
    assert_textbook_bkt_predicts_alike(run, 1e-6)


def test_the_report_lists_the_suspect_and_the_hardest_items_as_text(run, log):
    before = (run.explain / "irt-items.csv").read_bytes()
    section = item_section(run)
    suspects, hardest = (
        [html.unescape(item) for item in re.findall(r'item">\s*<bdi>(.*?)</bdi>', table)]
        for table in section.split('id="hardest"')
    )
    assert set(suspects) == set(FLIPPED.values())
    assert hardest[0] == "q02"
    assert not {"rare", *suspects} & set(hardest)
    assert "Topic 2, skill 1" in section
    assert "<script" not in section
    assert not any(student in section for student in set(log["student"]))
    assert (run.explain / "irt-items.csv").read_bytes() == before


@pytest.mark.slow
def test_a_failed_table_costs_a_warning_and_a_resume_writes_it_again(
    run, tmp_path, monkeypatch, no_report
):
    copy = copy_run(run, tmp_path / "run")
    resume = {"resume": True, "results": tmp_path, "name": "run", "launcher": "local"}
    with monkeypatch.context() as patch:
        patch.setattr(tables, "item_table", lambda *_: 1 / 0)
        leaderboard = run_search(**resume).leaderboard.set_index("model")
    assert "ZeroDivisionError" in leaderboard["warnings"]["irt"]
    assert {file.name for file in copy.explain.children()} == {"bkt-skills.csv", "irt-skills.csv"}
    [warning] = write_report(copy)
    assert "irt-items.csv" in warning

    run_search(**resume)
    pd.testing.assert_frame_equal(read(copy, "irt-items"), read(run, "irt-items"))


def test_a_refit_describes_its_own_log(run, tmp_path):
    log = simulated_log(students=100)
    flags = ["--data", write_log(log, tmp_path / "log.csv"), "--model", "irt", "--all-students"]
    ktray("refit", run.root, *flags, "--results", tmp_path, "--name", "again")
    refit = RunFolder.open(tmp_path / "again")
    assert read(refit, "irt-items")["responses"].sum() == len(log)
    assert "None of the 48 items is suspect" in item_section(refit)


def test_a_log_without_items_has_only_a_table_of_skills(small_log, tmp_path):
    run = make_run(tmp_path / "run", small_log, ("irt",), trials=1, max_epochs=1)
    assert [file.name for file in run.explain.children()] == ["irt-skills.csv"]
    assert "--item-column" in item_section(run)
