"""Zip files, read and written by `zipfile` without copying what is stored in them."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradwire.core.errors import MalformedBodyError, TooLargeError
from gradwire.wire.budget import Reading, check_name
from gradwire.wire.media import Buffer
from gradwire_ops.errors import InvalidRequestError, quoted

_STEP = 1 << 20
_LONGEST_DIRECTORY = 2 << 20
_BEST_DEFLATE_RATIO = 1032
# A local header's fixed part ends with the lengths of the name and extra field that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Source(io.RawIOBase):
    """A file over a buffer, which `BytesIO` would copy."""

    def __init__(self, view: memoryview) -> None:
        self._view = view
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._view))[whence]
        if position < 0:
            raise OSError("an offset points before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        piece = self._view[self._position : None if size < 0 else self._position + size]
        # Only the directory is read whole, and each entry in it becomes an object.
        if len(piece) > _LONGEST_DIRECTORY:
            raise TooLargeError(f"the npz file's list of members takes {len(piece)} bytes")
        self._position += len(piece)
        return bytes(piece)


class _Collector(io.RawIOBase):
    """Keeps what is written by reference. `zipfile` seeks only to rewrite a whole header."""

    def __init__(self) -> None:
        self.pieces: dict[int, Buffer] = {}
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def write(self, piece: Any) -> int:
        if len(piece):
            self.pieces[self._position] = piece
        self._position += len(piece)
        return len(piece)


class Zipped(NamedTuple):
    """A member that has not been inflated or checked. If it was not compressed, it is a view."""

    read: Callable[[], memoryview]
    nbytes: int


def unzip(file: memoryview, most: int, reading: Reading) -> dict[str, Zipped]:
    with _refusing_damage():
        archive = zipfile.ZipFile(_Source(file))  # It holds nothing that needs closing.
        entries = archive.infolist()
        if len(entries) > most:
            raise TooLargeError(f"the npz file has {len(entries)} members; the limit is {most}")
        if sum(entry.compress_size for entry in entries) > len(file):
            raise zipfile.BadZipFile("its members claim more bytes than it has")
    reading.count_unzipped(sum(entry.file_size for entry in entries))
    members = {}
    for entry in entries:
        name = check_name(entry.filename.removesuffix(".npy"))
        if name in members:
            raise InvalidRequestError(f"the npz file has two members called {quoted(name)}")
        members[name] = Zipped(partial(_member, archive, entry, file, reading), entry.file_size)
    return members


def zip_stored(members: Mapping[str, list[Buffer]]) -> list[Buffer]:
    sink = _Collector()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, pieces in members.items():
            entry = zipfile.ZipInfo(name)  # Dated 1980, so that equal replies are equal bytes.
            entry.file_size = sum(map(len, pieces))
            with archive.open(entry, "w") as member:
                for piece in pieces:
                    member.write(piece)
    return list(sink.pieces.values())


def _member(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file: memoryview, reading: Reading
) -> memoryview:
    name = quoted(entry.filename)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _damaged(f"{name} is compressed with something other than deflate")
    with _refusing_damage(), archive.open(entry) as member:  # This checks the local header.
        if entry.compress_type == zipfile.ZIP_STORED:
            lengths = _LOCAL_HEADER.unpack_from(file, entry.header_offset)
            start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
            data = file[start : start + entry.compress_size]
            if len(data) != entry.file_size or zlib.crc32(data) != entry.CRC:
                raise zipfile.BadZipFile(f"{name} does not match its size and checksum")
            return data
        if entry.file_size > _BEST_DEFLATE_RATIO * entry.compress_size:
            raise zipfile.BadZipFile(f"{name} claims more bytes than it can inflate to")
        reading.reserve(entry.file_size)
        data = np.empty(entry.file_size, np.uint8).data
        for start in range(0, len(data), _STEP):
            piece = member.read(_STEP)
            if len(piece) != min(_STEP, len(data) - start):
                raise zipfile.BadZipFile(f"{name} is shorter than it claims")
            data[start : start + len(piece)] = piece
        return data


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        OSError,
        OverflowError,
        RuntimeError,
        ValueError,
    ) as error:
        raise _damaged(str(error)[:200] or "it ends early") from None


def _damaged(reason: str) -> MalformedBodyError:
    return MalformedBodyError(f"not a valid npz file: {reason}")
