"""The files that a command line names."""

from pathlib import Path


def read_text(file: Path) -> str:
    """Commands import this before they know that they will run, so the readers are loaded late."""
    from gradwire.cli.files.opening import File

    return File(str(file)).text()
