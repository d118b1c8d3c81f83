"""`ktray serve` answers HTTP requests with a trained model's predictions."""

import logging
import socket
import time
from typing import Annotated

import typer

from ktray.errors import KtrayError, requires_extra


def serve(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run folder, or a .pt file from its models/.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to serve. Default: the run's default model."),
    ] = None,
    port: Annotated[
        int,
        typer.Option(
            metavar="P", min=0, max=65535, help="The port to listen on. 0 picks a free one."
        ),
    ] = 8000,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. 0.0.0.0 lets other machines in, with no login.",
        ),
    ] = "127.0.0.1",
) -> None:
    """Serve predictions and mastery over HTTP, with an access log and Prometheus metrics.

    The routes are POST /predict, POST /mastery, GET /health and GET /metrics. /docs describes them.
    """
    from ktray.serving.predictor import Predictor

    with requires_extra("serve"):
        import uvicorn

    _log_to_stderr()
    # The port opens last, so that an open port means a model that is loaded and warm.
    predictor = Predictor.load(run, model)
    app = predictor.app()
    listener = _listen(host, port)
    actual_port = listener.getsockname()[1]  # With --port 0, the system has chosen it.
    typer.echo(f"Serving {predictor.model} on http://{host}:{actual_port}")
    # Uvicorn's own access log would show clients' addresses and the paths that they chose.
    config = uvicorn.Config(app, log_level="warning", access_log=False)
    uvicorn.Server(config).run(sockets=[listener])


def _log_to_stderr() -> None:
    """Print the server's log, which has a line for each request, with times in UTC."""
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger = logging.getLogger("ktray.serve")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def _listen(host: str, port: int) -> socket.socket:
    """Open a listening TCP socket on an IPv4 or IPv6 address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise KtrayError(f"Cannot listen on {host}:{port}: {error.strerror}.") from error
    # Nagle's algorithm would delay each answer by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
