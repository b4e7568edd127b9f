"""Reporting the progress of long work, on standard error."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.text import Text

Advance = Callable[[float], None]

_LINE_EVERY_S = 10.0


class Progress:
    """A progress reporter: a bar on a terminal, else occasional lines. Notes are always logged."""

    def __init__(self, shown: bool = False) -> None:
        self._console = Console(stderr=True, highlight=False, soft_wrap=True) if shown else None
        self.notes: dict[str, None] = {}
        """What was noted so far, in order."""

    def note(self, text: str) -> None:
        """Print, once, something that the user would not expect."""
        if text in self.notes:
            return
        self.notes[text] = None
        if self._console:
            self._console.print(Text.assemble(("note: ", "yellow"), text))
        else:
            logging.getLogger("viewfuse").warning("%s", text)

    def say(self, text: str) -> None:
        """Print a result, above the bar if one is showing."""
        if self._console and self._console.is_interactive and sys.stdout.isatty():
            self._console.print(Text(text))
        else:
            print(text, flush=True)

    @contextmanager
    def stage(self, title: str, total: float | None = None) -> Iterator[Advance]:
        """One stretch of work. Any thread may report the amounts of `total` that it has done."""
        if self._console is None:
            yield lambda amount: None
        elif not self._console.is_interactive:
            yield _Lines(title, total).advance
        else:
            with bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.TaskProgressColumn(),
                bars.TimeRemainingColumn() if total else bars.TimeElapsedColumn(),
                console=self._console,
                transient=True,
                refresh_per_second=4,
                redirect_stdout=False,
            ) as bar:
                task = bar.add_task(title, total=total)
                yield lambda amount: bar.advance(task, amount)


class _Lines:
    def __init__(self, title: str, total: float | None) -> None:
        self._title, self._total, self._done = title, total, 0.0
        self._due_s = time.monotonic() + _LINE_EVERY_S
        self._lock = threading.Lock()
        print(f"{title}...", file=sys.stderr, flush=True)

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            if self._total and time.monotonic() >= self._due_s:
                self._due_s = time.monotonic() + _LINE_EVERY_S
                print(f"{self._title}: {self._done / self._total:.0%}", file=sys.stderr, flush=True)
