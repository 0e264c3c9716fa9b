"""The time of the last user input. The OS idle timer is also reset by synthetic input."""

import json
import time
from contextlib import suppress
from pathlib import Path

from playgym.devices.desktop.protocols import Desktop
from playgym.errors import OutputError
from playgym.filesystem import get_data_directory

_TIME_TOLERANCE_S = 0.2


def _get_state_path(desktop: Desktop) -> Path:
    return get_data_directory("presence") / desktop.name.replace(":", "display ")


def get_last_user_input_time(desktop: Desktop) -> float:
    """Return the monotonic time of the last user input, ignoring an earlier run's input."""
    last_input = time.monotonic() - desktop.get_idle_time_s()
    with suppress(OSError, OutputError, ValueError):
        last_synthetic_at, last_user_input_at = json.loads(_get_state_path(desktop).read_bytes())
        if abs(last_input - last_synthetic_at) < _TIME_TOLERANCE_S:
            return float(last_user_input_at)
    return last_input


def save_last_user_input_time(desktop: Desktop, last_input_at: float) -> None:
    """Record for the next run that all input after `last_input_at` was synthetic."""
    with suppress(OSError, OutputError):
        _get_state_path(desktop).write_text(
            json.dumps([time.monotonic() - desktop.get_idle_time_s(), last_input_at])
        )
