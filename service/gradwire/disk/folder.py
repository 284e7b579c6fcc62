"""A store's folder: its format, its lock, and the SQLite database in it."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

FORMAT = 1
FORMAT_FILE, DATABASE_FILE = "format", "tensors.sqlite3"

_JOURNAL_RESERVE = 1 << 20
_SETTINGS = (
    # The lock is held until the process ends, however it ends: one server owns a folder.
    "locking_mode = EXCLUSIVE",
    "page_size = 16384",
    # Not WAL: a log that was cut short would silently take back acknowledged writes.
    "journal_mode = PERSIST",
    "journal_size_limit = 16777216",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = OFF",
    "trusted_schema = OFF",
)
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS tensors (
        tenant TEXT NOT NULL, name TEXT NOT NULL, version TEXT NOT NULL, expires REAL,
        description TEXT NOT NULL, data_checksum INTEGER NOT NULL, row_checksum INTEGER NOT NULL,
        PRIMARY KEY (tenant, name)) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS by_expiry ON tensors (expires) WHERE expires IS NOT NULL",
    """CREATE TABLE IF NOT EXISTS pieces (
        version TEXT NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (version, number))""",
    """CREATE TRIGGER IF NOT EXISTS drop_pieces AFTER DELETE ON tensors
        BEGIN DELETE FROM pieces WHERE version = old.version; END""",
)


class FolderError(Exception):
    """The folder cannot be used. The message names the file and the cause."""


def damaged(file: Path, cause: object) -> FolderError:
    return FolderError(
        f"{file} is damaged ({cause}), so none of it is served; restore the folder from a "
        "backup, or move it away to start with an empty store"
    )


def open_database(folder: Path) -> sqlite3.Connection:
    """Locked, and with its structure checked. A new folder is made, with an empty one."""
    file = folder / DATABASE_FILE
    with explaining(file):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_new = _is_new(folder)
        database = sqlite3.connect(file, 0, isolation_level=None, check_same_thread=False)
        try:
            for setting in _SETTINGS:
                database.execute(f"PRAGMA {setting}")
            with transaction(database):
                if is_new:
                    _create(database, folder)
                _check_structure(database, file)
            if is_new:  # Last, so that a folder with a format always has its database.
                _write_format(folder)
            _reserve_journal(file.with_name(f"{DATABASE_FILE}-journal"))
        except BaseException:
            database.close()
            raise
    return database


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN EXCLUSIVE")
    with database:
        yield


@contextmanager
def explaining(file: Path) -> Iterator[None]:
    """Within it, a failure to open or read the database raises `FolderError`."""
    try:
        yield
    except OSError as error:
        raise FolderError(f"cannot use {error.filename or file}: {error.strerror}") from None
    except (sqlite3.Error, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise FolderError(
                f"another server is using {file.parent}; each needs a folder of its own"
            ) from None
        refusals = sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM
        if code in (*refusals, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise FolderError(f"cannot use {file}: {error}") from None
        raise damaged(file, error) from None


def _is_new(folder: Path) -> bool:
    marker, file = folder / FORMAT_FILE, folder / DATABASE_FILE
    if not marker.exists():
        return True
    text = marker.read_bytes().strip()
    if not text.isdigit() or len(text) > 9 or not int(text):
        raise damaged(marker, "it should hold the number of the folder's format")
    if int(text) > FORMAT:
        raise FolderError(
            f"{folder} has format {int(text)}, and this release reads up to {FORMAT}; "
            "run the newer Gradwire that wrote it"
        )
    if not file.is_file() or not file.stat().st_size:  # SQLite would start it afresh.
        raise damaged(file, "it is missing or empty")
    return False


def _create(database: sqlite3.Connection, folder: Path) -> None:
    for statement in _SCHEMA:
        database.execute(statement)
    if database.execute("SELECT 1 FROM tensors LIMIT 1").fetchone():
        raise damaged(folder / FORMAT_FILE, "it is missing, though there are tensors")


def _check_structure(database: sqlite3.Connection, file: Path) -> None:
    (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(file, verdict.splitlines()[-1])
    with closing(sqlite3.connect(":memory:")) as model:
        for statement in _SCHEMA:
            model.execute(statement)
        query = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
        if database.execute(query).fetchall() != model.execute(query).fetchall():
            raise damaged(file, f"its tables are not those of format {FORMAT}")


def _reserve_journal(journal: Path) -> None:
    """Even a deletion is journalled first, so without this a full disk could never be relieved."""
    with suppress(OSError), journal.open("ab") as stream:
        wanted = min(_JOURNAL_RESERVE, shutil.disk_usage(journal).free // 4)
        stream.write(bytes(max(wanted - stream.tell(), 0)))


def _write_format(folder: Path) -> None:
    draft = folder / f"{FORMAT_FILE}.new"
    with draft.open("w") as stream:
        print(FORMAT, file=stream, flush=True)
        os.fsync(stream.fileno())
    draft.replace(folder / FORMAT_FILE)
    for directory in (folder, folder.parent) if os.name == "posix" else ():
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
