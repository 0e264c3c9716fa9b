"""A progress bar on a terminal, and periodic log lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[float, str], None]  # takes the completed fraction and a message

_LOG_INTERVAL_S = 15


@contextmanager
def show_progress(enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that shows progress on stderr if `enabled`."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False, force_jupyter=False)
    if not enabled:
        yield lambda fraction, message: None
    elif console.is_interactive:
        message = TextColumn("{task.description}", markup=False)
        columns = (
            BarColumn(20),
            TextColumn("{task.percentage:3.0f}%"),
            TimeRemainingColumn(),
            message,
        )
        with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task("starting", total=1)
            yield lambda fraction, message: bar.update(
                task, completed=fraction, description=message
            )
    else:
        logged_at = time.monotonic()

        def log_progress(fraction: float, message: str) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at >= _LOG_INTERVAL_S:
                logged_at = time.monotonic()
                console.print(f"{min(fraction, 1):.0%} {message}", soft_wrap=True)

        yield log_progress
