"""What TensorBoard's HParams dashboard shows of a search."""

import pytest
from tensorboard import context
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

from ktray.runs.leaderboard import find_model_row


def dashboard_rows(run):
    """Ask TensorBoard's own back end for the table, as a dict of cells by the name of each row."""
    events = EventMultiplexer().AddRunsFromDirectory(run.tensorboard.path)
    events.Reload()
    provider = MultiplexerDataProvider(events, run.tensorboard.path)
    backend = backend_context.Context(TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=100, allowed_statuses=api_pb2.Status.values()
    )
    answer = list_session_groups.Handler(context.RequestContext(), backend, "", request).run()
    rows = {}
    for group in answer.session_groups:
        cells = {name: value.ListFields()[0][1] for name, value in group.hparams.items()}
        rows[group.name] = cells | {score.name.tag: score.value for score in group.metric_values}
    return rows


def rows_with_test_scores(run):
    return {name: row for name, row in dashboard_rows(run).items() if "auc/test" in row}


def test_only_the_fits_of_the_current_export_have_test_scores(search):
    run = search(trials=2, max_epochs=1, seed=7)
    ((name, row),) = rows_with_test_scores(run).items()
    published = find_model_row(run, "logistic")
    assert name == f"logistic/trial-{row['trial']:03.0f}-final-seed7"
    assert (row["fold"], row["seed"]) == ("final", 7)
    assert row["auc/test"] == pytest.approx(published["test_auc"], abs=1e-5)
    assert {"learning_rate", "loss/test"} <= set(row)
    assert dashboard_rows(run)["logistic/trial-001"]["fold"] == "0"

    search(resume=True, folds=2, seeds=2)  # Its export has no final fit.
    rows = rows_with_test_scores(run).values()
    fits = sorted((row["fold"], row["seed"]) for row in rows)
    assert fits == [("0", 7), ("0", 8), ("1", 7), ("1", 8)]
    assert all("auc/valid" in row for row in rows)
    mean_auc = sum(row["auc/test"] for row in rows) / len(rows)
    assert mean_auc == pytest.approx(
        find_model_row(run, "logistic")["fold_test_auc_mean"], abs=1e-5
    )
