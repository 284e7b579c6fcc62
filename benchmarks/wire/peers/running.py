"""Installing a peer, and running its server and its client as processes of their own."""

import subprocess
import sys
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.wire.processes import ROOT, child_environment, serving

_MAIN = "benchmarks.wire.peers"


class Peer(NamedTuple):
    """`name` is that of its module and its environment. The first requirement is the peer."""

    name: str
    title: str
    requirements: tuple[str, ...]


# All get the event loop and the HTTP parser that Gradwire has.
_FAST_HTTP = ("uvloop", "httptools")
PEERS = (
    Peer("tesseract", "Tesseract", ("tesseract-core[runtime]", *_FAST_HTTP)),
    Peer("mlserver", "MLServer", ("mlserver", *_FAST_HTTP)),
    Peer("litserve", "LitServe", ("litserve", "numpy", "requests", *_FAST_HTTP)),
)


@contextmanager
def running(peer: Peer) -> Iterator[tuple[str, Callable[[int], float]]]:
    """Its title and version, and a function from a size to the milliseconds of one call."""
    command = [str(_install(peer)), "-m", _MAIN, peer.name]
    package = peer.requirements[0].partition("[")[0]
    with (
        serving(*command, "serve") as port,
        subprocess.Popen(
            [*command, "call", str(port), package],
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as client,
    ):

        def answer() -> str:
            if not (line := client.stdout.readline()):
                raise RuntimeError(f"{peer.title}'s client failed; its error is above")
            return line.strip()

        def time_call(size: int) -> float:
            print(size, file=client.stdin, flush=True)
            return float(answer())

        yield f"{peer.title} {answer()}", time_call


def _install(peer: Peer) -> Path:
    """The environment's Python. Delete its folder to get the peer's newest release."""
    folder = ROOT / f".venv-{peer.name}"
    python, stamp = folder / "bin" / "python", folder / "installed"
    wanted = " ".join(peer.requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {wanted} into {folder.name} ...", file=sys.stderr)
        venv.create(folder, symlinks=True, with_pip=True)
        pip = [python, "-m", "pip", "install", "--quiet", *peer.requirements]
        subprocess.run(pip, stdout=sys.stderr, check=True)
        stamp.write_text(wanted)
    return python
