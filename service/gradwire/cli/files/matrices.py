"""Matrix Market and MATLAB 5 files, which SciPy reads."""

import io
import multiprocessing
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import numpy as np

from gradwire.client.convert import to_argument
from gradwire.core.errors import MalformedBodyError
from gradwire.core.members import UNNAMED
from gradwire.core.request import Argument, Member
from gradwire_ops.errors import InvalidRequestError, InvalidTensorError, quoted

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64"}
_DTYPES |= {name: name for name in _INTEGERS}
_WHOLE, _REAL = rb"[-+]?\d+", rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_NUMBERS = {"pattern": [], "integer": [_WHOLE], "complex": [_REAL, _REAL]}
# They start after the comments and the line of sizes.
_ENTRIES = re.compile(rb"(?:\s*%.*)*\s*.*\n?")


class MatrixMarketFile:
    """`coordinate` gives a COO matrix and `array` a dense one, with a symmetry written out."""

    def __init__(self, file: bytes) -> None:
        self._file = file.removeprefix(b"\xef\xbb\xbf").lstrip()

    def tensor(self) -> Argument:
        return to_argument(_apart("Matrix Market", _read_matrix_market, self._file))

    def members(self) -> dict[str, Member]:
        return {UNNAMED: Member(self.tensor, len(self._file))}


class MatlabFile:
    """Each variable keeps the shape that it has in MATLAB, so a number is 1 by 1."""

    def __init__(self, file: bytes) -> None:
        self._variables: dict[str, Any] = _apart("MATLAB", _read_matlab, file)

    def tensor(self) -> Argument:
        if len(self._variables) != 1:
            raise InvalidRequestError(
                "the MATLAB file must hold one variable, but it holds "
                f"{quoted([*self._variables])}; "
                "give it without NAME= for each to be the input of its name"
            )
        return self._read(next(iter(self._variables)))

    def members(self) -> dict[str, Member]:
        return {name: Member(partial(self._read, name), 0) for name in self._variables}

    def _read(self, name: str) -> Argument:
        if isinstance(value := self._variables[name], str):
            raise InvalidTensorError(f"it is of the class {value}; save a numeric array")
        return to_argument(value)


def _apart(kind: str, read: Callable[[bytes], Any], file: bytes) -> Any:
    """In another process, since SciPy's compiled readers can crash on a damaged file."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            return other.submit(read, file).result()
    except BrokenProcessPool:
        cause = "it crashed SciPy's reader"
    except Exception as error:  # Damage raises a dozen kinds.
        cause = str(error)[:200] or type(error).__name__
    raise MalformedBodyError(f"not a valid {kind} file: {cause}")


def _read_matrix_market(file: bytes) -> Any:
    from scipy.io import mminfo, mmread

    *_, layout, field, _ = mminfo(io.BytesIO(file))
    start = _ENTRIES.match(file).end()  # type: ignore[union-attr]
    entries = file[start:].translate(bytes.maketrans(b"dD", b"ee"))  # Fortran's exponents.
    # SciPy reads a number as far as it can, and passes over the rest of its line.
    numbers = [_WHOLE] * (2 if layout == "coordinate" else 0) + _NUMBERS.get(field, [_REAL])
    entry = rb"[ \t]+".join(numbers)
    if wrong := re.search(rb"(?im)^(?![ \t]*(?:%s)?[ \t\r]*$).*" % entry, entries):
        line = file.count(b"\n", 0, start + wrong.start()) + 1
        shown = quoted(wrong[0].decode(errors="replace").strip())
        raise ValueError(f"line {line}, {shown}, is no entry of a {field} matrix")
    return mmread(io.BytesIO(file[:start] + entries), spmatrix=False)


def _read_matlab(file: bytes) -> dict[str, Any]:
    """Each numeric variable, and for any other the name of its class."""
    from scipy.io import loadmat, whosmat

    warnings.simplefilter("error")  # SciPy only warns of a variable that it cannot read.
    stream: Any = io.BytesIO(file)
    classes = {name: kind for name, _, kind in whosmat(stream) if name[:2] != "__"}
    numeric = [name for name, kind in classes.items() if kind in _DTYPES]
    loaded = loadmat(stream, variable_names=numeric, spmatrix=False) if numeric else {}
    variables: dict[str, Any] = dict(classes)
    for name in numeric:
        value: Any = loaded[name]
        if not isinstance(value, np.ndarray):
            value.check_format()
        # MATLAB saves whole doubles as small integers. `mat_dtype` would drop imaginary parts.
        dtype = np.dtype(_DTYPES[classes[name]])
        is_complex = value.dtype.kind == "c"
        variables[name] = value.astype(np.result_type(dtype, 1j) if is_complex else dtype)
    return variables
