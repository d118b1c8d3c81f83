"""Every example of docs/deploy.md, in the runtimes and servers that it names."""

import json
import re
import shlex
import shutil
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ktray import Predictor
from ktray.data.options import ReadOptions
from ktray.tuning.ray.loopback import quiet_home
from tests.served_models import log_of, write_log
from tests.small_runs import SMALL, WINDOW, make_run
from tests.tuning.processes import ROOT, environment, free_port, run, started, wait_for

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "deploy.md").read_text("utf-8")
EXPORT, SERVE, CURL, CURL_MASTERY = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
WITHOUT_TORCH, UNDER_RAY_SERVE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
READING = ReadOptions(known_before="level,kind", known_after="duration,hints")


@pytest.fixture(scope="module")
def log(simulation):
    return log_of(simulation.interactions).join(simulation.user_column_table)


@pytest.fixture(scope="module")
def place(log, tmp_path_factory):
    place = tmp_path_factory.mktemp("deploy")
    configs = SMALL | {"sakt-history": SMALL["sakt"] | {"history": True, "item_vectors": True}}
    models = ["sakt-history", "trees", "irt"]
    live = make_run(place / "results/live", log, models, configs, READING, trials=1)
    members = json.loads(live.read_table("leaderboard").set_index("model")["config"]["ensemble"])
    assert set(members["members"]) >= {"sakt-history", "trees"}
    return place


@pytest.fixture(scope="module")
def expected(place, log):
    """What `ktray predict` gives for the student in student.json, after the export."""
    run(["sh", "-ec", f"{EXPORT.strip()} --model ensemble"], cwd=place)
    history = log[log["student"] == log["student"].mode()[0]].reset_index(drop=True)
    history = history.astype(dict.fromkeys(["item", "kind", "skill"], object))
    assert len(history) > 3 * WINDOW and history["skill"].str.contains("~~").any()
    history.loc[5::11, "item"] = "constructor"  # unknown, yet a key of every JavaScript object
    history.loc[7::13, "kind"] = "new"
    history.loc[3::17, "skill"] = "k01~~new"
    history.loc[9::19, "duration"] = None
    history.loc[4::23, "skill"] = "new"
    write_log(history, place / "history.csv")
    command = "ktray predict results/live --model ensemble --data history.csv --out out.csv"
    run(command.split(), cwd=place)
    seconds = (history["time"] - pd.Timestamp(0)).dt.total_seconds()
    rows = history.assign(skills=history["skill"].str.split("~~"), time=seconds)
    rows.to_json(place / "student.json", orient="records", double_precision=15)
    return pd.read_csv(place / "out.csv")["probability"]


def installer_environment():
    """Return an environment in which names resolve, which the tests' settings for Ray prevent."""
    return environment(PYTHONPATH=None, RES_OPTIONS=None)


def test_node_gives_what_predict_gives_with_no_python_in_reach(place, expected):
    if not (node := shutil.which("node")):
        pytest.skip("node is not on PATH")
    (place / "package.json").write_text("{}")
    run(re.search("`(npm install .*?)`", PAGE)[1].split(), installer_environment(), cwd=place)
    (place / "example.mjs").write_text(re.search(r"```js\n(.*?)```", PAGE, re.DOTALL)[1])
    printed = run([node, "example.mjs"], env={"PATH": ""}, cwd=place)
    np.testing.assert_allclose(numbers_in(printed), expected, atol=1e-5, rtol=0)


def test_python_without_torch_gives_what_predict_gives(place, expected):
    python = place / "bare/bin/python"
    run([sys.executable, "-m", "venv", "--without-pip", place / "bare"])
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run([*pip, "--constraint", ROOT / "constraints.txt", "onnxruntime"], installer_environment())
    no_torch = "import importlib.util; assert not importlib.util.find_spec('torch')\n"
    printed = run(
        [python, "-c", no_torch + WITHOUT_TORCH], env=environment(PYTHONPATH=None), cwd=place
    )
    np.testing.assert_allclose(numbers_in(printed), expected, atol=1e-5, rtol=0)


def numbers_in(printed):
    return [float(number) for number in re.findall(r"^0\.\d+$", printed, re.MULTILINE)]


def is_healthy(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def curl(example, port):
    command = example.replace("localhost:8000", f"127.0.0.1:{port}")
    return json.loads(run(["sh", "-ec", command], env=environment(no_proxy="*")))


def check_curl(place, port):
    predictor = Predictor.load(place / "results/live")
    wanted = predictor.predict([("k01", 1, "q01")], ["k02"], ["q02"])
    assert curl(CURL, port)["probabilities"] == pytest.approx(wanted, abs=1e-6)

    request = json.loads(shlex.split(CURL_MASTERY)[-1])
    (row,) = predictor.session(request["history"]).mastery(request["at"])
    assert curl(CURL_MASTERY, port)["skills"] == [pytest.approx(row, abs=1e-6)]

    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert "ktray_unknown_ids" in [
        family.name for family in text_string_to_metric_families(metrics)
    ]


def test_the_server_answers_on_loopback_alone_and_imports_no_ray(place):
    port = free_port()
    without_ray = "import sys; sys.modules['ray'] = None; import ktray.__main__"
    command = [
        sys.executable,
        "-c",
        without_ray,
        *shlex.split(SERVE.replace("8000", str(port)))[1:],
    ]
    with started(command, place / "serve.log", cwd=place) as server:
        wait_for(lambda: is_healthy(port), server)
        check_curl(place, port)
        (process,) = server.family()
        listening = [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]

        request = {"history": [{"skill": "ann", "correct": 1}]}
        httpx.post(f"http://127.0.0.1:{port}/predict?ann", json=request, trust_env=False)
        httpx.get(f"http://127.0.0.1:{port}/ann", trust_env=False)
        wait_for(lambda: "GET other 404" in server.output(), server)
        _serving, *lines = server.output().splitlines()
        routes = "/health|/predict|/mastery|/metrics|other"
        access_line = rf"[-\dT:.]{{23}}Z (GET|POST) ({routes}) \d+ \S+ ms"
        assert [line for line in lines if not re.fullmatch(access_line, line)] == []


def test_the_same_app_answers_under_ray_serve(place, tmp_path):
    (place / "tutor.py").write_text(UNDER_RAY_SERVE)
    port = free_port()
    program = f"""
import time, ray, tutor
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100_000_000)
tutor.serve.start(http_options={{"host": "127.0.0.1", "port": {port}}})
tutor.serve.run(tutor.app, blocking=True)
"""
    env = environment(**quiet_home(tmp_path))
    with started([sys.executable, "-c", program], place / "ray.log", env, cwd=place) as server:
        wait_for(lambda: is_healthy(port), server)
        check_curl(place, port)
