"""Measure the latency and the memory of `ktray serve`, with one request at a time.

    python -m benchmarks.endpoint RUN

The client follows one student, who starts with 1,000 answers. Each request has the student's state,
one more answer and 50 candidate questions. `GET /health` shows the cost of HTTP alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.markdown import print_header, print_row
from ktray.serving.loading import load_export

INITIAL_ANSWERS = 1000
ROUNDS = 5  # The requests are split into rounds, to show whether the server slows down or grows.
HEALTH_REQUESTS = 500  # in each round


class Reply(NamedTuple):
    body: Any
    seconds: float


def send(connection: HTTPConnection, method: str, path: str, body: Any = None) -> Reply:
    """Send a request and time it, including the encoding and decoding of JSON."""
    started = time.perf_counter()
    if body is None:
        connection.request(method, path)
    else:
        connection.request(method, path, json.dumps(body), {"content-type": "application/json"})
    response = connection.getresponse()
    reply_body = json.load(response)
    if response.status != HTTPStatus.OK:
        raise RuntimeError(reply_body)
    return Reply(reply_body, time.perf_counter() - started)


def known_questions(run: str, model: str | None) -> list[dict[str, Any]]:
    """List the model's items as a request names them, or its skills if it knows no items."""
    vocabulary = load_export(run, model).vocabulary
    if vocabulary.items:
        return [{"item": item} for item in vocabulary.items]
    return [{"skill": skill} for skill in vocabulary.skills]


def measure(
    connection: HTTPConnection, server: psutil.Process, options: argparse.Namespace
) -> None:
    """Send the requests, and print a row for each round of them."""
    rng = np.random.default_rng(0)
    questions = known_questions(options.run, options.model)
    answers = [
        questions[index] | {"correct": int(rng.integers(2))}
        for index in rng.integers(len(questions), size=INITIAL_ANSWERS)
    ]
    state = send(connection, "POST", "/predict", {"history": answers}).body["state"]
    model = send(connection, "GET", "/health").body["model"]
    print_header(
        f"{model}, with a state of {len(state):,} characters. Times are in ms.",
        ["requests so far", "a second", "median", "99th percentile", "/health", "server's MB"],
    )

    requests_per_round = options.requests // ROUNDS
    for round_number in range(1, ROUNDS + 1):
        seconds = []
        for _ in range(requests_per_round):
            candidates = rng.integers(len(questions), size=options.candidates)
            request = {
                "state": state,
                "history": [answers[rng.integers(len(answers))]],
                "candidates": [questions[index] for index in candidates],
            }
            reply = send(connection, "POST", "/predict", request)
            seconds.append(reply.seconds)
            state = reply.body["state"]
        health_seconds = [
            send(connection, "GET", "/health").seconds for _ in range(HEALTH_REQUESTS)
        ]
        print_row(
            f"{round_number * requests_per_round:,}",
            f"{1 / np.mean(seconds):,.0f}",
            f"{1e3 * np.median(seconds):.1f}",
            f"{1e3 * np.percentile(seconds, 99):.1f}",
            f"{1e3 * np.median(health_seconds):.1f}",
            f"{server.memory_info().rss / 1e6:,.0f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--model")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--candidates", type=int, default=50)
    options = parser.parse_args()

    command = [sys.executable, "-m", "ktray", "serve", options.run, "--port", "0"]
    if options.model:
        command += ["--model", options.model]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as log,  # It gets a line for each request.
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            assert server.stdout is not None
            # The server picks a free port. Its first line ends with its address, as HOST:PORT.
            first_line = server.stdout.readline()
            if not first_line:
                log.seek(0)
                sys.exit(log.read())
            port = int(first_line.split(":")[-1])
            measure(HTTPConnection("127.0.0.1", port), psutil.Process(server.pid), options)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
