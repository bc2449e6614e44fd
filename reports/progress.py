"""Progress bars and notes, on standard error."""

from typing import Self

from rich import progress
from rich.console import Console


class Progress:
    """Bars on a terminal. Elsewhere each bar is printed once, at the end. Notes are kept even when quiet."""

    def __init__(self, shown: bool) -> None:
        self.notes: list[str] = []
        self._shown = shown
        self._tasks: dict[str, progress.TaskID] = {}
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[remark]}", markup=False),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            refresh_per_second=4,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._tasks:
            self._bars.stop()

    def update(self, name: str, done: int, most: int, remark: str = "") -> None:
        if not self._shown:
            return
        if name not in self._tasks:
            self._bars.start()
            self._tasks[name] = self._bars.add_task(name, remark=remark)
        self._bars.update(self._tasks[name], completed=done, total=most, remark=remark)

    def note(self, *notes: str) -> None:
        for note in notes:
            if note not in self.notes:
                self.notes.append(note)
                if self._shown:
                    self._bars.console.print(f"Note: {note}", soft_wrap=True)
