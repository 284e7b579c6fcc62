"""Progress bars for large transfers, on standard error if that is a terminal."""

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TransferSpeedColumn

_WORTH_A_BAR = 8 << 20


class TransferBars:
    def __init__(self) -> None:
        columns = ("{task.description:8}", BarColumn(), DownloadColumn(True), TransferSpeedColumn())
        self._progress = Progress(*columns, console=Console(stderr=True), transient=True)
        self._tasks: dict[str, TaskID] = {}

    def show(self, direction: str, done: int, total: int) -> None:
        if total < _WORTH_A_BAR or not self._progress.console.is_terminal:
            return
        if direction not in self._tasks:
            self._progress.start()
            self._tasks[direction] = self._progress.add_task(direction, total=total)
        self._progress.update(self._tasks[direction], completed=done)

    def close(self) -> None:
        if self._tasks:
            self._progress.stop()
