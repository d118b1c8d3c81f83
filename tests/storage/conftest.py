import pytest

from tests.storage.faulty_server import faulty_s3


@pytest.fixture
def s3():
    with faulty_s3() as server:
        yield server
