"""A file in any format, as one tensor or as the fields of a request."""

import gzip
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from gradwire import wire
from gradwire.cli.failures import UsageError
from gradwire.cli.files.matrices import MatlabFile, MatrixMarketFile
from gradwire.cli.files.table import Table
from gradwire.core.request import Argument, Member, Request
from gradwire.wire.fields import NAMES, Fields
from gradwire.wire.files import foreign
from gradwire.wire.files.programs import text_of
from gradwire.wire.query import Query
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import RefusalError

T = TypeVar("T")

# The files are the user's own, so a server's limits on them do not apply.
NO_LIMITS = wire.Limits(max_body=sys.maxsize, max_json_body=sys.maxsize, max_items=sys.maxsize)

_DEFAULTS = Request()
_ONE_NUMBER = re.compile(rb"\s*[-+.\deE]+\s*")
_TABLES = (".csv", ".tsv")


class _Holder(Protocol):
    def tensor(self) -> Argument: ...

    def members(self) -> dict[str, Member]: ...


_READERS: dict[foreign.Format | None, Callable[[bytes], _Holder]] = {
    foreign.TABLE: Table,
    foreign.MATRIX_MARKET: MatrixMarketFile,
    foreign.MATLAB: MatlabFile,
}


class File:
    """It is known by its contents. `label` is how the command line gave it, for messages."""

    def __init__(self, name: str, label: str | None = None) -> None:
        self._label = label or name
        self._is_named_table = suffix_of(name) in _TABLES
        with self._explaining():
            self._data = _contents(name)

    def tensor(self, query: Query) -> Argument:
        ours = partial(wire.decode_tensor, memoryview(self._data), None, query, NO_LIMITS)
        return self._read(ours, lambda holder: holder.tensor())

    def request(self, op: Op | None, query: Query) -> Fields:
        """The fields that it gives. Its `members` are not read yet."""

        def ours() -> Fields:
            request, _ = wire.decode_request(memoryview(self._data), None, query, op, NO_LIMITS)
            given = {field: getattr(request, field) for field in (*NAMES, "members")}
            return {field: x for field, x in given.items() if x != getattr(_DEFAULTS, field)}

        fields = self._read(ours, lambda holder: {"members": holder.members()})
        if "members" in fields:
            fields["members"] = self._explained(fields["members"])
        return fields

    def members(self, query: Query) -> dict[str, Member]:
        """The tensors by name, unread. Those of a file that names none are one, `UNNAMED`."""
        ours = partial(wire.decode_members, memoryview(self._data), query, NO_LIMITS)
        return self._explained(self._read(ours, lambda holder: holder.members()))

    def text(self) -> str:
        with self._explaining():
            return text_of(self._data)

    def _read(self, ours: Callable[[], T], theirs: Callable[[_Holder], T]) -> T:
        with self._explaining():
            found = foreign.format_of(memoryview(self._data))
            if self._is_named_table and _ONE_NUMBER.fullmatch(self._data):  # It is JSON as well.
                return theirs(Table(self._data))
            try:
                return ours()
            except RefusalError:
                if found is None and self._is_named_table:
                    found = foreign.TABLE
                if found not in _READERS:
                    raise
            return theirs(_READERS[found](self._data))

    def _explained(self, members: dict[str, Member]) -> dict[str, Member]:
        def read(name: str) -> Argument:
            with self._explaining(f"{name}: " * (len(members) > 1)):
                return members[name].read()

        return {name: Member(partial(read, name), x.nbytes) for name, x in members.items()}

    @contextmanager
    def _explaining(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except RefusalError as error:
            cause = error.detail
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            cause = f"the gzipped file is damaged: {error}"
        except OSError as error:
            cause = f"cannot read the file: {error.strerror}"
        except MemoryError:
            cause = "it needs more memory than this machine has"
        else:
            return
        raise UsageError(f"{self._label[-80:]}: {place}{cause}")


def suffix_of(name: str) -> str:
    """In lower case, and without `.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


def _contents(name: str) -> bytes:
    # The @ is for fingers that are used to curl.
    path = Path(name.removeprefix("@")).expanduser()
    data = sys.stdin.buffer.read() if name == "-" else path.read_bytes()
    return gzip.decompress(data) if foreign.format_of(memoryview(data)) is foreign.GZIP else data
