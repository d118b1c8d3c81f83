"""The whole driver without Ray: jobs run in this process, in turns, as if on several workers."""

from contextlib import nullcontext

import torch

from ktray.tuning import driver, watch
from ktray.tuning.resources import Capacity, Nodes
from ktray.tuning.worker import Attempt, Worker


def replace_ray(monkeypatch, cpus=2):
    """Returns a list, in which each (job, report) will be noted."""
    heard = []

    def run_jobs(watching, assignment, on_stop):
        agenda, attempts = watching.agenda, []
        worker = Worker(
            folder=assignment.folder,
            data=assignment.data,
            kernel=assignment.kernel,
            device=torch.device("cpu"),
            node="here",
        )
        try:
            while attempts or agenda.has_work():
                while len(attempts) < watching.limit and (job := agenda.next_job()):
                    attempts.append(Attempt(worker, job))
                attempt = attempts.pop(0)
                heard.append((attempt.job, attempt.advance()))
                if not agenda.hear(*heard[-1]):
                    attempts.append(attempt)
                watching.tick()
        except Exception:
            on_stop()
            raise

    capacity = Capacity([Nodes(cpus, 0)], is_local=True)
    monkeypatch.setattr(driver, "run_jobs", run_jobs)
    monkeypatch.setattr(driver, "finish_run", lambda _: [])  # Drawing would take most of the time.
    monkeypatch.setattr(driver, "has_cluster", lambda: False)
    monkeypatch.setattr(driver, "connected", lambda _: nullcontext())
    monkeypatch.setattr(driver, "check_shared", lambda _: None)
    monkeypatch.setattr(driver.ray, "put", lambda data: data)
    for module, name in [(driver, "survey"), (driver, "local_capacity"), (watch, "survey")]:
        monkeypatch.setattr(module, name, lambda: capacity)
    return heard
