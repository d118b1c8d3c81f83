"""A small model that fails, dies or dawdles on request, and notes each step that it takes."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

import ktray
from ktray.training import devices
from ktray.tuning.launch import worker

REFERENCE = "tests.tuning.fragile:Fragile"
SECRET = "madeUpSecret"
ONE_STEP_AN_EPOCH = {"batch_size": 10_000, "patience": 1000}


@dataclass(frozen=True)
class FragileSettings:
    fault: str = "none"  # raise, memory, nan, die, sticky, secret, or crowded
    die_once_at: int = 0  # this step of the trial
    pause: float = 0.0  # seconds a step
    notes: str = ""  # a folder


class Fragile(ktray.Model):
    name = "fragile"
    Settings = FragileSettings

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.by_skill = nn.Parameter(torch.zeros(shape.skills))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.register_buffer("seen", torch.zeros(()))  # Each worker's batches move it otherwise.
        self.plan = json.dumps(vars(settings))

    def forward(self, skills, correct, items):
        if self.training:
            self.seen += correct.sum()
        return torch.sigmoid(self.by_skill[skills[:, :, 0].clamp(min=0)])

    def extra_loss(self):
        settings = FragileSettings(**json.loads(self.plan))
        self.steps += 1
        time.sleep(settings.pause)
        if settings.notes:
            worker._SECONDS_AT_RISK = 0  # as if every epoch were a long one
            _note(Path(settings.notes), int(self.steps))
        if settings.fault == "raise":
            raise RuntimeError("a mistake in the model")
        if settings.fault == "secret":
            _fail_to_download()
        if settings.fault == "sticky" or devices._compute is _sticky_error:
            devices._compute = _sticky_error  # As with CUDA, every later call in the process fails.
            _sticky_error()
        if settings.fault == "crowded" and self.steps == 3 and _is_first_death(settings):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")
        if settings.fault == "memory":
            torch.empty(2**50)
        if settings.fault == "die" or (
            self.steps == settings.die_once_at and _is_first_death(settings)
        ):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.by_skill.sum() * float("nan") if settings.fault == "nan" else None


def read_notes(folder):
    """Read the notes of all workers by time, without a last line that a worker is still writing."""
    texts = [file.read_text(encoding="utf-8") for file in Path(folder).glob("*.jsonl")]
    lines = [line for text in texts for line in text.split("\n")[:-1]]
    return sorted(map(json.loads, lines), key=lambda note: note["time"])


def _note(folder, step):
    import ray

    note = {
        "step": step,
        "time": time.time(),
        "pid": os.getpid(),
        "threads": torch.get_num_threads(),
        "node": ray.get_runtime_context().get_node_id() if ray.is_initialized() else "",
        "gpus": ray.get_gpu_ids() if ray.is_initialized() else [],
    }
    if note["gpus"]:
        resources = ray.get_runtime_context().get_assigned_resources()
        note["share"] = resources["GPU"]
    with (folder / f"{os.getpid()}.jsonl").open("a") as file:
        file.write(json.dumps(note) + "\n")


def _fail_to_download():
    """Fail with a secret in a cause, and another where a long message would be cut short."""
    uri = f"s3://key:{SECRET}@school/embeddings.pt"
    try:
        raise OSError(f"cannot open {uri}?token={SECRET}")
    except OSError as error:
        raise RuntimeError(" ".join([uri] * 30)) from error


def _sticky_error(*_):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


def _is_first_death(settings):
    try:
        Path(settings.notes, "died").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
