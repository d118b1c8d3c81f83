import base64
import html
import io
import re
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from safetensors.torch import load
from sklearn.metrics import roc_auc_score

from ktray.errors import InputError
from ktray.explain import drawing, exhibits, plots
from ktray.report import finish_run, line_chart, page, sensitivity, write_report
from ktray.runs.folder import RunFolder
from tests.explain.awkward import NAMES, make_awkward_run, texts_of
from tests.served_models import copy_run, ktray, log_of, write_log
from tests.small_runs import SEARCHED

SECTIONS = (
    "leaderboard warnings slices budget sensitivity curves settings features calibration "
    "position items concepts load repeat"
)
CONCEPT_PICTURES = [
    "dkvmn-concepts.svg",
    "sakt-attention.svg",
    "sakt-concepts.svg",
    "sakt-relevance.svg",
]
# Two of the search's progress, two for each model, one of calibration and two by position
CHART_COUNT = 2 + 2 * len(SEARCHED) + 1 + 2


@pytest.fixture
def run(finished_run, tmp_path):
    return copy_run(finished_run, tmp_path / "run")


@pytest.fixture
def undrawn(monkeypatch):
    """Skip drawing the pictures, which is slow."""
    for module in (page, exhibits):
        monkeypatch.setattr(
            module, "render", lambda *_, **__: drawing.Rendered(b"<svg></svg>", b"png")
        )


@pytest.fixture(scope="module")
def reported(finished_run, tmp_path_factory):
    run = copy_run(finished_run, tmp_path_factory.mktemp("reported") / "run")
    assert finish_run(run) == []
    return run


def text_of(run):
    return run.report.read_bytes().decode()


def sections_of(run):
    return " ".join(re.findall(r'<section id="(\w+)"', text_of(run)))


def pictures_of(run):
    return [base64.b64decode(svg) for svg in re.findall(r'base64,([^"]+)', text_of(run))]


def test_the_page_has_its_parts_in_order_and_needs_no_other_file(reported):
    text = text_of(reported)
    assert sections_of(reported) == SECTIONS
    assert text.index('id="conclusion"') < text.index("<section")
    for row in reported.read_table("leaderboard").itertuples():
        assert f"{row.test_auc:.4f}" in text
        assert f"{row.test_auc_low:.3f}–{row.test_auc_high:.3f}" in text
    assert len(pictures_of(reported)) == CHART_COUNT + len(CONCEPT_PICTURES)
    links = re.findall(r'(?:src|href)="([^"]*)', text)
    assert all(link.startswith(("data:", "#")) for link in links)


def test_the_code_on_the_page_runs(reported, monkeypatch, capsys):
    monkeypatch.chdir(reported.root.path)
    for code in re.findall(r"<pre><code>(.*?)</code>", text_of(reported), re.S)[:2]:
        exec(html.unescape(code), {})
    assert re.fullmatch(r"\[0\.\d+\]\ntensor\(\[\[0\..*\]\]\)\n", capsys.readouterr().out)


@pytest.mark.slow
def test_report_loads_neither_ray_nor_torch_and_writes_the_same_page(reported):
    before = text_of(reported)
    reported.report.delete()
    code = (
        "import sys; from ktray.cli.app import app; app(sys.argv[1:], standalone_mode=False); "
        "assert not {'ray', 'torch', 'optuna', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, "report", reported.root.path], check=True)
    assert text_of(reported) == before


def test_awkward_names_stay_text_and_no_student_is_named(tmp_path):
    run = make_awkward_run(tmp_path / "run")
    ktray("explain", run.root, "--model", "sakt")
    assert any("student" in file.name for file in run.explain.children())
    write_report(run)
    text = text_of(run)
    listed = [html.unescape(name) for name in re.findall("<bdi>(.*?)</bdi>", text)]
    drawn = [label for svg in pictures_of(run) for label in texts_of(svg)]
    assert set(NAMES) <= set(listed)
    assert set(NAMES) <= set(drawn)
    assert "<script" not in text
    assert "<img src=x" not in text
    assert "학생" not in text + "".join(drawn)


def test_pictures_that_cannot_be_drawn_cost_only_themselves(run, monkeypatch):
    def fail(self):
        raise RuntimeError("no ink")

    for picture in (plots.Heatmap, plots.Graph, line_chart.LineChart, sensitivity.SensitivityChart):
        monkeypatch.setattr(picture, "draw", fail)
    (run.explain / "sakt-concepts.svg").write_bytes(b"of an earlier fit")
    warnings = finish_run(run)
    assert sum("no ink" in warning for warning in warnings) == 9
    about_missing_files = sorted(warning for warning in warnings if "no ink" not in warning)
    for picture, warning in zip(CONCEPT_PICTURES, about_missing_files, strict=True):
        assert picture in warning
    assert sections_of(run) == (
        "leaderboard warnings slices settings features items concepts load repeat"
    )
    assert {file.name.rpartition(".")[2] for file in run.explain.children()} == {"csv"}


def test_a_damaged_model_costs_only_its_concepts(run, undrawn):
    run.weights("dkvmn").write_bytes(b"")
    [warning] = finish_run(run)
    assert "dkvmn" in warning
    assert sections_of(run) == SECTIONS


def test_finishing_never_raises_though_report_names_the_damage(run):
    run.table("leaderboard").write_bytes(b"")
    assert len(finish_run(run)) == 2
    with pytest.raises(InputError, match=r"leaderboard\.csv is damaged"):
        ktray("report", run.root)


def test_an_interrupted_run_shows_validation_alone(run, undrawn):
    table = run.read_table("leaderboard")
    run.write_table(
        "leaderboard", table.assign(**dict.fromkeys(table.filter(regex="test|export|verdict")))
    )
    run.write_record(run.read_record().changed(state="interrupted"))
    assert write_report(run) == []
    assert sections_of(run) == "leaderboard warnings budget sensitivity curves settings repeat"
    assert "nothing has been tested" in text_of(run)
    assert not re.search(r"\bnan\b", text_of(run))


def test_a_run_that_failed_before_any_result_says_why(run):
    for name in ("leaderboard", "trials", "curves"):
        run.table(name).delete()
    (run.root / "models").delete()
    run.write_record(run.read_record().changed(state="failed", error="The disk is full."))
    assert finish_run(run) == []
    assert sections_of(run) == "warnings repeat"
    assert "The disk is full." in text_of(run)


@pytest.mark.parametrize(
    ("flags", "sections"),
    [
        (
            [],
            "leaderboard warnings slices settings calibration position items concepts load repeat",
        ),
        (["--all-students"], "warnings settings items concepts load repeat"),
    ],
)
def test_a_refit_is_reported(finished_run, simulation, tmp_path, undrawn, flags, sections):
    data = write_log(log_of(simulation.interactions), tmp_path / "log.csv")
    refit_flags = ["--data", data, "--model", "dkvmn", *flags]
    ktray("refit", finished_run.root, *refit_flags, "--results", tmp_path, "--name", "again")
    run = RunFolder.open(tmp_path / "again")
    assert finish_run(run) == []
    assert sections_of(run) == sections
    assert_command_repeats(run, tmp_path)


def assert_command_repeats(run, results):
    """Run the page's command, which must give the same weights."""
    command = html.unescape(re.findall(r"<pre><code>(ktray .*?)</code>", text_of(run))[-1])
    ktray(*shlex.split(command)[1:], "--results", results, "--name", "repeat")
    again = RunFolder.open(results / "repeat")
    assert again.saved_models() == run.saved_models()
    for model in run.saved_models():
        weights = load(run.weights(model).read_bytes())
        weights_again = load(again.weights(model).read_bytes())
        assert all(weights[name].equal(weights_again[name]) for name in weights)


def test_the_pages_command_repeats_a_search(small_log, tmp_path, undrawn):
    space = tmp_path / "a b.yaml"
    space.write_text("{model: bkt, name: b, settings: {batch_size: 8}}")
    flags = "--model logistic --trials 2 --max-epochs 1 --seed 3 --launcher local --name first"
    ktray("search", *flags.split(), "--space", space, "--data", small_log, "--results", tmp_path)
    assert_command_repeats(RunFolder.open(tmp_path / "first"), tmp_path)


def test_each_chart_is_a_file_with_its_numbers(reported):
    files = {file.name: file.read_bytes() for file in reported.charts.children()}
    drawn = [name.removesuffix(".svg") for name in files if files[name] in pictures_of(reported)]
    assert len(drawn) == CHART_COUNT
    assert set(files) == {
        f"{name}.{kind}" for name in drawn for kind in ("csv", "pdf", "png", "svg")
    }
    points = pd.read_csv(io.BytesIO(files["position-auc.csv"])).query("line == 'dkt'")
    firsts = reported.read_predictions("dkt", "test").query("position == 0")
    expected = roc_auc_score(firsts["correct"], firsts["probability"])
    assert points.iloc[0].tolist() == ["dkt", "1", pytest.approx(expected)]
