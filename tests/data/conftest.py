import pytest

from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions


@pytest.fixture
def write(tmp_path):
    """A function that writes text or bytes to a file in the test's folder, and returns its path."""

    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """A function that writes a file, reads it with the given flags, and returns `Interactions`."""

    def read(content, name="log.csv", **flags):
        return load_interactions(write(content, name), ReadOptions(**flags))

    return read


@pytest.fixture(scope="session")
def responses():
    """A function that turns `Interactions` into a list of "student skill correct"."""

    def responses(interactions):
        rows = interactions.table.itertuples()
        return [f"{row.student} {row.skill} {row.correct}" for row in rows]

    return responses
