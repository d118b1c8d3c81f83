"""This module runs a local mock of S3 that answers as slowly as a distant server."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from moto.server import DomainDispatcherApplication, create_backend_app
from pyarrow import fs
from werkzeug.serving import make_server


@contextmanager
def slow_bucket(delay_seconds: float) -> Iterator[Callable[[str], str]]:
    """Serve an empty bucket that delays each request, and yield a function from key to URI."""
    mock_s3 = DomainDispatcherApplication(create_backend_app)

    def delayed_s3(environ: Any, start_response: Any) -> Any:
        time.sleep(delay_seconds)
        return mock_s3(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, delayed_s3, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    query = f"scheme=http&endpoint_override=127.0.0.1:{server.port}&region=us-east-1"
    try:
        filesystem, _ = fs.FileSystem.from_uri(f"s3://a:b@runs?{query}&allow_bucket_creation=true")
        filesystem.create_dir("runs")
        yield lambda key: f"s3://a:b@runs/{key}?{query}"
    finally:
        server.shutdown()
