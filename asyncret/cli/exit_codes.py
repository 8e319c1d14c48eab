"""Maps exceptions to exit codes and one-line messages."""

import traceback
from enum import IntEnum
from typing import NoReturn

import typer

from asyncret.cli.logs import print_stderr


class ExitCode(IntEnum):
    UNFINISHED = 1  # a store error, or a run with pending deletes
    BAD_INPUT = 2
    REFUSED = 3  # for safety


def exit_with_error(exit_code: ExitCode, message: str) -> NoReturn:
    label = "refused" if exit_code is ExitCode.REFUSED else "error"
    print_stderr(f"{label}: {message}", level="error", exit_code=exit_code)
    raise typer.Exit(exit_code)


def get_exit_code(error: Exception) -> ExitCode | None:
    """Return the exit code for `error`, or None if it is a bug, which should show its traceback."""
    from asyncret.core.errors import InvalidInput, RetentionRefused
    from asyncret_backends.errors import ClockSkew, CreateOnlyUnsupported, StoreError
    from asyncret_journal.log import JournalError, UnsafeJournalStore

    error = _get_root_error(error)
    if isinstance(error, InvalidInput):
        return ExitCode.BAD_INPUT
    if isinstance(error, RetentionRefused | ClockSkew | CreateOnlyUnsupported | UnsafeJournalStore):
        return ExitCode.REFUSED
    if isinstance(error, StoreError | JournalError | OSError) or _is_out_of_memory(error):
        return ExitCode.UNFINISHED
    return None


def format_error(error: Exception) -> str:
    """Return one line for an error that has an exit code."""
    error = _get_root_error(error)
    if not _is_out_of_memory(error):
        return str(error)
    traceback.clear_frames(error.__traceback__)  # frees the frames' local variables
    notes = "; ".join(getattr(error, "__notes__", ()))
    cause = notes or str(error) or "while holding listings and state files"
    return f"out of memory ({cause}); raise the memory limit, or name a narrower target"


def _get_root_error(error: Exception) -> Exception:
    """Unwrap an exception group, preferring an out-of-memory error, which may have caused the others."""
    if not isinstance(error, ExceptionGroup):
        return error
    errors = [_get_root_error(member) for member in error.exceptions]
    return next(filter(_is_out_of_memory, errors), errors[0])


def _is_out_of_memory(error: BaseException) -> bool:
    # Under an address space limit, the allocation that fails may be a thread's stack. CPython reports
    # that as a plain RuntimeError with no errno, so only its message identifies it.
    is_thread_failure = isinstance(error, RuntimeError) and str(error) == "can't start new thread"
    return isinstance(error, MemoryError) or is_thread_failure
