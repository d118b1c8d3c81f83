"""The chart of test scores against the share of the training students."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from ktray.report.train_share import TrainShareChart, write_train_share_charts
from ktray.storage import Location
from ktray.training.metrics import AUC, METRICS
from tests.explain.awkward import texts_of


def points_of(models=("sakt", "dkt"), shares=(1, 0.01, 0.1), sd=0.01):
    rows = []
    for number, model in enumerate(models):
        for share in shares:
            score = 0.6 + share / 10 + number / 100
            rows.append(("algebra", model, share, score, sd, score - 0.02, score + 0.03))
    return pd.DataFrame(
        rows, columns=["data", "model", "train_share", "score", "sd", "low", "high"]
    )


def axes_of(points):
    (axes,) = TrainShareChart("algebra", points, AUC).draw().axes
    return axes


def test_each_data_set_gets_its_pictures_and_numbers_named_by_the_metric(tmp_path):
    points = pd.concat([points_of(), points_of().assign(data="maths/log (split 1)")])
    metric = METRICS["log-loss"]
    files = write_train_share_charts(points, metric, Location.parse(tmp_path))
    stems = ("train-share-algebra-log-loss", "train-share-maths-log-split-1-log-loss")
    names = {f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "svg", "png", "pdf")}
    assert {file.name for file in files} == {file.name for file in tmp_path.iterdir()} == names
    written = pd.read_csv(tmp_path / f"{stems[0]}.csv")
    assert written[metric.test_column].tolist() == pytest.approx(points_of()["score"].tolist())
    texts = texts_of((tmp_path / f"{stems[0]}.svg").read_bytes())
    assert f"test {metric.name}" in texts
    assert texts.index("sakt") < texts.index("dkt")


def test_bars_are_standard_deviations_only_if_every_point_has_several_fits():
    points = points_of()
    axes = axes_of(points)
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.601, 0.61, 0.7])
    np.testing.assert_allclose(axes.collections[0].get_segments()[-1][:, 1], [0.69, 0.71])
    points.loc[4, "sd"] = np.nan
    np.testing.assert_allclose(
        axes_of(points).collections[0].get_segments()[-1][:, 1], [0.68, 0.73]
    )


@pytest.mark.parametrize(("shares", "is_log"), [((0.01, 0.1, 1), True), ((0.2, 0.6, 1), False)])
def test_the_scale_is_the_one_that_spreads_the_shares_out(shares, is_log):
    axes = axes_of(points_of(shares=shares))
    assert sorted(axes.get_xticks()) == pytest.approx([0, 0.5, 1])
    assert ("log scale" in axes.get_xlabel()) == is_log


def test_fifteen_lines_differ_without_colour_and_all_text_has_room():
    models = ["mean", *(f"pykt-dtransformer (dropout=0.{number})" for number in range(14))]
    axes = axes_of(points_of(models, shares=(0.001, 0.01, 0.7, 0.8, 0.9, 1)))
    assert len({(line.get_marker(), line.get_linestyle()) for line in axes.lines}) == 15
    FigureCanvasAgg(axes.figure).draw()
    legend = axes.get_legend().get_window_extent()
    assert axes.figure.bbox.contains(*legend.min) and axes.figure.bbox.contains(*legend.max)
    labels = [label.get_window_extent() for label in axes.get_xticklabels() if label.get_text()]
    assert all(label.count_overlaps(labels) == 1 for label in labels)
