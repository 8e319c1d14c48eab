"""Shows a run's progress and warnings on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from asyncret.cli.logs import is_json_logging, print_first_warnings, print_stderr
from asyncret.cli.terminal import create_console, is_terminal
from asyncret.core.run_warnings import RunWarning
from asyncret.events import Event, RunStarted, Scanned, Settled, Warned


class ProgressDisplay:
    """Prints the run id and the warnings and, on a terminal, draws a progress bar.

    `handle_event` is the run's listener. Warnings are printed before the first delete, each only once.
    """

    def __init__(self) -> None:
        self.journaled_run_id: str | None = None  # set once the run can be resumed
        self.printed_warnings: set[RunWarning] = set()
        self._queued_warnings: dict[RunWarning, None] = {}  # an ordered set
        self._bar = None
        if is_terminal(sys.stderr) and not is_json_logging():
            from rich import progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TextColumn("{task.completed:,.0f} objects"),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=create_console(sys.stderr),
                transient=True,
                redirect_stdout=False,
            )
            self._task_id = self._bar.add_task("listing", total=None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._bar:
            self._bar.stop()

    @contextmanager
    def pause_bar(self) -> Iterator[None]:
        """Remove the bar during the block. While it is drawn, Rich rewraps whatever is written to stderr."""
        self.__exit__()
        yield
        self.__enter__()

    def handle_event(self, event: Event) -> None:
        match event:
            case RunStarted(run_id):
                with self.pause_bar():
                    print_stderr(f"run id: {run_id}", run_id=run_id)
            case Scanned(object_count) if self._bar:
                self._bar.update(self._task_id, description="listing", completed=object_count)
            case Warned(warnings):
                self._queued_warnings |= dict.fromkeys(warnings)
            case Settled(run_id, settled, planned):  # the first precedes every delete
                self.journaled_run_id = run_id
                if self._queued_warnings:
                    with self.pause_bar():
                        self.print_queued_warnings()
                if self._bar:
                    self._bar.update(self._task_id, description="deleting", completed=settled, total=planned)

    def print_queued_warnings(self) -> None:
        warnings = [warning for warning in self._queued_warnings if warning not in self.printed_warnings]
        print_first_warnings(warnings, overflow_hint="; `plan --json` has them all")
        self.printed_warnings.update(warnings)
        self._queued_warnings.clear()
