"""Every step of docs/mastery.md, as a user types it, on a log in which one answer key is wrong."""

import json
import re
import shlex

import httpx
import pandas as pd
import pytest

from tests.tuning.processes import ROOT, environment, free_port, run, started, wait_for

PAGE = (ROOT / "docs" / "mastery.md").read_text("utf-8")
SIMULATE, SEARCH, MASTERY, SERVE, CURL = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


def is_healthy(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.mark.slow
def test_a_log_becomes_a_mastery_table_suspect_questions_and_an_endpoint(tmp_path):
    run(["sh", "-ec", SIMULATE], cwd=tmp_path)
    log = pd.read_csv(tmp_path / "answers.csv")
    wrong_key = log["item"].mode()[0]
    log.loc[log["item"] == wrong_key, "correct"] ^= 1
    log.to_csv(tmp_path / "answers.csv", index=False)
    run(["sh", "-ec", f"{SEARCH.strip()} --launcher local\n{MASTERY}"], cwd=tmp_path)

    now = pd.read_csv(tmp_path / "mastery.csv")
    later = pd.read_csv(tmp_path / "next-year.csv")
    met = log.assign(skill=log["skill"].str.split("~~")).explode("skill")
    assert len(now) == len(met[["student", "skill"]].drop_duplicates())
    assert (later["mastery"] <= now["mastery"]).all()
    assert later["mastery"].mean() < now["mastery"].mean() - 0.01

    for path in re.findall(r"`(results/course/\S+)`", PAGE):
        assert (tmp_path / path).exists()
    explain = tmp_path / "results" / "course" / "explain"
    items = pd.read_csv(explain / "irt-items.csv")
    assert items.loc[items["suspect"], "item"].tolist() == [wrong_key]
    assert "Suspect and hard items" in (explain.parent / "report.html").read_text("utf-8")
    assert (explain / "irt-class-mastery.png").exists()
    assert (explain / "bkt-skills.csv").exists()

    port = free_port()
    command = [*shlex.split(SERVE), "--port", str(port)]
    with started(command, tmp_path / "serve.log", cwd=tmp_path) as server:
        wait_for(lambda: is_healthy(port), server)
        requests = CURL.replace("localhost:8000", f"127.0.0.1:{port}")
        printed = run(["sh", "-ec", requests], env=environment(no_proxy="*"))
    answer, end = json.JSONDecoder().raw_decode(printed)
    (row,) = answer["skills"]
    assert (row["skill"], row["responses"], row["right"]) == ("k01", 2, 1)
    assert answer["unknown"] == []
    assert 'ktray_requests_total{route="/mastery",status="200"} 1' in printed[end:]
