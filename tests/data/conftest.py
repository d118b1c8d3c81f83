import pytest

from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """The interactions in a file with this content."""
    return lambda content, name="log.csv", **flags: load_interactions(
        write(content, name), ReadOptions(**flags)
    )


@pytest.fixture(scope="session")
def responses():
    """Interactions as a list of "student skill correct"."""
    return lambda interactions: [
        f"{row.student} {row.skill} {row.correct}" for row in interactions.table.itertuples()
    ]
