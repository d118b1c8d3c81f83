"""`ktray export` writes a trained model as ONNX graphs."""

from typing import Annotated

import typer

from ktray.errors import requires_extra, without_secrets


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="The folder to write the files to.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model to export. Default: the run's default model."),
    ] = None,
) -> None:
    """Convert a trained model to ONNX, to serve it without Python or PyTorch."""
    with requires_extra("onnx"):
        import onnxscript  # noqa: F401 (PyTorch needs it, but would fail only while converting)

        from ktray.serving.onnx_export import FILES, export_onnx

    name, difference = export_onnx(run, out, model)
    typer.echo(f"Wrote {name} to {without_secrets(out)}: {', '.join(FILES)}.")
    typer.echo(
        f"On a made-up student, ONNX Runtime is within {difference:.1g} of the trained model."
    )
