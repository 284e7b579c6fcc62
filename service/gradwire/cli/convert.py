"""`gradwire convert`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from gradwire.cli.failures import UsageError, reporting_failures
from gradwire.cli.tables import print_line


def convert(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL.onnx", help="Its external data may lie beside it.")
    ],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")
    ] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Make MODEL.gw and MODEL.safetensors of an ONNX model, for `serve --programs DIR`."""
    from gradwire import wire
    from gradwire.cli.results import check_holds, write_file
    from gradwire.core.changes import LONGEST_NAME
    from gradwire.core.sizes import format_size
    from gradwire.onnx.converting import from_onnx
    from gradwire_ops.tensor.values import spec_of

    # The server takes a program's name from its file's.
    name = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", model.stem)[:LONGEST_NAME]
    program, defaults = folder / f"{name}.gw", folder / f"{name}.safetensors"
    with reporting_failures():
        try:
            source, weights = from_onnx(model)
            check_holds(
                defaults, {key: spec_of(x) for key, x in weights.items()}, [], "use from_onnx"
            )
            text = source.encode()
            bodies = {
                defaults: wire.encode_bundle(weights, wire.Encoding.SAFETENSORS),
                program: wire.Body("text/plain", [text], len(text)),
            }
            # A program is meant to be edited, and weights of that name may be someone's only copy.
            for file, body in () if force else bodies.items():
                if file.exists() and file.read_bytes() != b"".join(body.buffers):
                    raise UsageError(f"{file} exists and differs; to replace it, add --force")
            folder.mkdir(parents=True, exist_ok=True)
        except ImportError as error:
            raise UsageError(str(error)) from None
        except OSError as error:
            raise UsageError(f"{error.filename}: {error.strerror}") from None
        for file, body in bodies.items():
            write_file(file, body)
    print_line(f"{program}: {len(source.splitlines())} lines")
    print_line(f"{defaults}: {len(weights)} tensors, {format_size(bodies[defaults].length)}")
