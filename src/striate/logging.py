"""Log messages and progress bars, all on stderr. A closed stderr never interrupts the work that reports to it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

PROGRESS_LOG_INTERVAL_SECONDS = 10

_silenced = ContextVar("silenced", default=False)


def escape_control_characters(text: object) -> str:
    """Replace control characters other than newline by escapes, so that a file name cannot drive the terminal."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1] for character in str(text)
    )


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun in the matching number, such as `1 class` or `1,200 images`."""
    if count == 1:
        return f"1 {noun}"
    suffix = "es" if noun.endswith(("s", "x", "ch")) else "s"
    return f"{count:,} {noun}{suffix}"


@contextmanager
def silence_logging(enabled: bool = True) -> Iterator[None]:
    """Suppress messages and progress bars in the current context. An outer silence stays in force."""
    token = _silenced.set(enabled or _silenced.get())
    try:
        yield
    finally:
        _silenced.reset(token)


def log_info(message: str) -> None:
    """Write one message to stderr, unless logging is silenced or the reader has closed the pipe."""
    if _silenced.get():
        return
    with suppress(BrokenPipeError):
        print(escape_control_characters(message), file=sys.stderr, flush=True)


@contextmanager
def track_progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a progress bar on a terminal, or log a line every `PROGRESS_LOG_INTERVAL_SECONDS` elsewhere.

    Yields:
        A function that takes the amount completed so far, from 0 to `total`.
    """
    if _silenced.get() or not sys.stderr.isatty():
        yield _create_progress_logger(title, total)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as display:
        task_id = display.add_task(title, total=total)
        yield lambda completed: display.update(task_id, completed=completed)


def _create_progress_logger(title: str, total: float) -> Callable[[float], None]:
    start_time = time.monotonic()
    last_log_time = start_time

    def log_progress(completed: float) -> None:
        nonlocal last_log_time
        now = time.monotonic()
        if now - last_log_time > PROGRESS_LOG_INTERVAL_SECONDS and 0 < completed < total:
            last_log_time = now
            remaining_seconds = (now - start_time) * (total - completed) / completed
            log_info(f"{title}: {completed / total:.0%}, {remaining_seconds:.0f} s left")

    return log_progress
