"""`ktray serve` answers HTTP requests with a trained model's predictions."""

import socket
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
    """Serve a trained model over HTTP, at POST /predict and GET /health. /docs describes both."""
    from ktray.serving.predictor import Predictor

    with requires_extra("serve"):
        import uvicorn

    # The port opens last, so that an open port means a model that is loaded and warm.
    predictor = Predictor.load(run, model)
    app = predictor.app()
    listener = _listen(host, port)
    actual_port = listener.getsockname()[1]  # With --port 0, the system has chosen it.
    typer.echo(f"Serving {predictor.model} on http://{host}:{actual_port}")
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    server.run(sockets=[listener])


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
