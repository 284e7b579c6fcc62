"""`gradwire run` and `gradwire eval`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from gradwire.cli.failures import MISMATCH, UsageError, reporting_failures
from gradwire.cli.files import read_text
from gradwire.cli.options import options_of, taking
from gradwire.cli.session import ApiKey, AsJson, Url, session

_MODES = ("forward", "grad", "double-grad", "jvp", "jacobian", "hessian")
_NOT_KEYWORDS = ("inputs", "attrs", "program")
FILE_HELP = "Save as .npz, .npy, .safetensors, .json or .msgpack."
_ARGUMENTS_HELP = (
    f"The mode ({', '.join(_MODES)}; forward if left out), then the inputs. NAME=VALUE gives one: "
    "a file, JSON such as [1,2], or ref:STORED. A table, Matrix Market or MATLAB file will do too, "
    "and any may be gzipped. A FILE by itself gives all that it holds."
)


def _arguments(more: str = "") -> Any:
    return typer.Argument(metavar="MODE NAME=VALUE", help=_ARGUMENTS_HELP + more)


def _request_option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Request")


_Tolerance = Annotated[str | None, _request_option("For expect.NAME=VALUE.", "NUMBER")]
Source = Annotated[str, typer.Argument(metavar="PROGRAM", help="Its text, or a .gw file.")]
Arguments = Annotated[list[str] | None, _arguments()]
Settings = Annotated[
    list[str] | None,
    _request_option("A constant, such as steps=1000; may be repeated.", "NAME=VALUE", "--set"),
]
Outputs = Annotated[str | None, _request_option("What to return.", "NAME,...")]
Device = Annotated[str | None, _request_option("auto, cpu, gpu or gpu:N.")]
Engine = Annotated[str | None, _request_option("auto, fused or reference.")]
Cast = Annotated[str | None, _request_option("Convert integer inputs first.", "DTYPE")]
Wrt = Annotated[str | None, _request_option("The inputs to differentiate by.", "NAME,...")]
Layout = Annotated[str | None, _request_option("Of a Jacobian or Hessian: dense or csr.")]
Vmap = Annotated[str | None, _request_option("Inputs whose first axis is a batch.", "NAME,...")]
Void = Annotated[str | None, _request_option("What V2 in NumPy files is.", "bfloat16")]


class Options(NamedTuple):
    """From `outputs` on, they mean what they do in a query string, and the same code reads them."""

    file: Annotated[Path | None, typer.Option("--output", "-o", help=FILE_HELP)] = None
    as_json: AsJson = False
    url: Url = None
    api_key: ApiKey = None
    outputs: Outputs = None
    device: Device = None
    engine: Engine = None
    cast: Cast = None
    wrt: Wrt = None
    layout: Layout = None
    vmap: Vmap = None
    dry_run: Annotated[bool, _request_option("Only dtypes and shapes.", None, "--dry-run")] = False
    store: Annotated[str | None, _request_option("Keep on the server.", "OUTPUT:NAME,...")] = None
    bundle: Annotated[
        str | None, _request_option("Stored inputs, for those not given.", "NAME")
    ] = None
    rtol: _Tolerance = None
    atol: _Tolerance = None
    void: Void = None

    def query(self) -> list[tuple[str, str]]:
        given = list(self._asdict().items())[self._fields.index("outputs") :]
        return [(name, str(value)) for name, value in given if value not in (None, False)]


@taking(options_of(Options))
def run(
    op: Annotated[str, typer.Argument(metavar="OP", help="One of those in `gradwire ops`.")],
    arguments: Annotated[list[str] | None, _arguments(" Attributes are written axis=0,1.")] = None,
    **options: Any,
) -> None:
    """Run one op: gradwire run maximum grad x=x.npy y=y.npy -o grads.npz"""
    with reporting_failures():
        _compute(op, None, arguments or [], Options(**options))


@taking(options_of(Options))
def evaluate(
    program: Source,
    arguments: Arguments = None,
    settings: Settings = None,
    **options: Any,
) -> None:
    """Run a program: gradwire eval 'sum(sin(x))' grad x=x.npy"""
    with reporting_failures():
        _compute(None, read_source(program), arguments or [], Options(**options), settings or ())


def read_source(program: str) -> str:
    is_file = program.lower().endswith((".gw", ".gw.gz"))
    return read_text(Path(program)) if is_file else program


def split_mode(arguments: list[str]) -> tuple[str, list[str]]:
    """A first word that can be no input is the mode, so that a misspelt one is reported as one."""
    first = arguments[0] if arguments else "="
    if first in _MODES or not (set(first) & set("=./") or Path(first).exists()):
        return first.replace("double_grad", "double-grad"), arguments[1:]
    return "forward", arguments


def _compute(
    op: str | None,
    source: str | None,
    arguments: list[str],
    options: Options,
    settings: Sequence[str] = (),
) -> None:
    from gradwire.cli import results
    from gradwire.cli.inputs import pack_long_lists, read_request
    from gradwire.wire.fields import NAMES

    query, file = options.query(), options.file
    if source is not None:
        query.append(("program", source))
    mode, arguments = split_mode(arguments)
    with results.printing_warnings():
        request = read_request(op, mode, arguments, query, settings)
    if file is not None:
        describes = request.dry_run or bool(request.store) or request.expect is not None
        results.check_destination(file, describes)
    if (request.store or request.bundle is not None) and not options.url:
        flag = "--store" if request.store else "--bundle"
        raise UsageError(f"{flag} needs --url: this process's store ends with the command")
    if options.url:
        pack_long_lists(request)
    with session(options.url, options.api_key) as gw, results.printing_warnings():
        attrs = request.attrs
        function = gw.program(request.program, attrs=attrs) if op is None else gw.op(op, **attrs)
        fields = {name: getattr(request, name) for name in NAMES if name not in _NOT_KEYWORDS}
        result = function.mode(mode)(request.inputs, **fields)
    if file is not None:
        results.save(result, file, query)
    if options.as_json:
        results.print_json(result, with_data=file is None)
    else:
        results.print_table(result)
    if result.report is not None and not result.report["ok"]:
        raise typer.Exit(MISMATCH)
