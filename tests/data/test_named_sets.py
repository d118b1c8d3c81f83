import functools
import hashlib
import os
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pooch
import pytest

from ktray.data.dataset import load_dataset, load_interactions
from ktray.data.named_sets import NAMED_SETS, NamedSet, inflation_mark
from ktray.data.split import student_masks_by_part
from ktray.errors import InputError, StorageError

FILES = {"train": b"2\n4,5\n0,1\n", "test": b"1\n4\n1\n", "names": b'4\t"Area, of squares"\n'}


@pytest.fixture
def served(tmp_path, monkeypatch, write):
    """The folder that a local server offers as assist2009."""
    for part, content in FILES.items():
        write(content, f"served/{part}.txt")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        files = {
            part: (f"{part}.txt", hashlib.sha256(content).hexdigest())
            for part, content in FILES.items()
        }
        named = NamedSet(url=f"http://127.0.0.1:{server.server_port}", files=files, credit="")
        monkeypatch.setitem(NAMED_SETS, "assist2009", named)
        monkeypatch.setenv("KTRAY_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path / "served"
        server.shutdown()


def test_a_set_is_downloaded_once(served, responses):
    first = load_interactions("assist2009")
    assert responses(first) == ["test:1 4 1", "train:1 4 0", "train:1 5 1"]
    assert first.skill_names == {"4": "Area, of squares"}
    for file in served.iterdir():
        file.unlink()
    assert responses(load_interactions("assist2009")) == responses(first)


def test_a_changed_file_is_refused_and_not_kept(served):
    (served / "train.txt").write_text("1\n4\n0\n")
    with pytest.raises(StorageError, match="SHA-256"):
        load_interactions("assist2009")
    assert list((served.parent / "cache" / "assist2009").iterdir()) == []


def test_a_failed_download_says_where_to_put_the_files(served):
    (served / "test.txt").unlink()
    with pytest.raises(InputError, match=r"test\.txt.*cache.assist2009"):
        load_interactions("assist2009")


@pytest.mark.parametrize(
    ("name", "counts", "is_inflated"),
    [
        ("assist2009", [176_684, 47_534, 101_419], True),
        ("assist2015", [384_373, 99_667, 199_761], False),
        ("assist2015-pykt", [438_508, 105_831, 138_458], False),
        ("statics2011", [108_647, 21_537, 59_113], False),
        ("synthetic5", [70_000, 30_000, 100_000], False),
        ("assist2009-clean", [178_077, 41_993, 58_266], False),
        ("statics2011-items", [122_248, 33_449, 33_600], False),
        ("forget-se", [6_898, 1_771, 2_204], False),
    ],
)
def test_a_real_set_is_read_as_published_and_only_the_known_leak_is_marked(
    name, counts, is_inflated
):
    folder = Path(os.environ.get("KTRAY_CACHE") or pooch.os_cache("ktray")) / name
    if not all((folder / file).exists() for file, _ in NAMED_SETS[name].files.values()):
        pytest.skip(f"{name} is not in {folder.parent}; `ktray data inspect {name}` fetches it")
    dataset = load_dataset(name)
    lengths = np.diff(dataset.interactions.offsets)
    assert [
        lengths[students].sum() for students in student_masks_by_part(dataset.folds).values()
    ] == counts
    assert (inflation_mark(name) is not None) == is_inflated
    assert is_inflated or not any("inflate" in warning for warning in dataset.warnings)
