"""The built-in checks, which share one pass over an episode. They yield (step, message)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from playgym.envs.info import decode_readings
from playgym.replays.episode import Episode, Step, find_image
from playgym.replays.episode_file import convert_parse_errors
from playgym.replays.freeze_detection import FreezeDetector, has_sent_input

CheckResults = Iterator[tuple[int, str]]

_LONG_HOLD_S = 2.0
_RANGE_TOLERANCE = 0.01  # fraction of the range; allows for measurement noise


def get_info_text(step: Step, key: str) -> str:
    """Return `step.info[key]` if it is a string, else ""."""
    return value if isinstance(value := step.info.get(key), str) else ""


def get_step_readings(step: Step) -> Mapping[str, Any]:
    """Return a step's readings, if its env reports any."""
    return decode_readings(step.info)


def _has_overrun(previous: Step, step: Step) -> bool:
    counts = previous.info.get("overruns"), step.info.get("overruns")
    return type(counts[0]) is int and type(counts[1]) is int and counts[1] > counts[0]


def input_past_gate(episode: Episode, previous: Step, step: Step) -> CheckResults:
    """Report input sent in a step that began and ended with a gate closed."""
    if (
        get_info_text(previous, "gate")
        and get_info_text(step, "gate")
        and get_info_text(step, "sent")
    ):
        yield step.number, f"input was sent despite gate {get_info_text(step, 'gate')}"


def keys_left_down(episode: Episode, previous: Step, step: Step) -> CheckResults:
    """Report keys held while a gate is closed, at the episode's end, or during a long stall."""
    stall_s = step.wall_time_s - previous.wall_time_s
    if stall_s > _LONG_HOLD_S and get_info_text(previous, "held") and _has_overrun(previous, step):
        yield (
            previous.number,
            f"{get_info_text(previous, 'held')} held during a stall of {stall_s:.1f} s",
        )
    if (held := get_info_text(step, "held")) and (gate := get_info_text(step, "gate")):
        yield step.number, f"{held} still held despite gate {gate}"
    elif held and (step.terminated or step.truncated):
        yield step.number, f"{held} still held when the episode ended"


def blind_confirm(episode: Episode, previous: Step, step: Step) -> CheckResults:
    """Report Confirm or Enter pressed while the `hud` reading was 0 or unreadable."""
    hud = get_step_readings(previous).get("hud", 1)
    is_hud_missing = hud is None or (isinstance(hud, int | float | np.number) and not hud)
    if is_hud_missing and has_sent_input(step):
        pressed = [episode.format_action(step.action), *get_info_text(step, "sent").split()]
        if "confirm" in pressed or "enter" in pressed:
            yield previous.number, "confirm was pressed with no HUD in sight"


def overruns(episode: Episode, previous: Step, step: Step) -> CheckResults:
    """Report a real-time step that missed its deadline."""
    if _has_overrun(previous, step):
        yield step.number, "the step missed its deadline while the game kept running"


def _check_reading_ranges(episode: Episode, step: Step) -> Iterator[str]:
    readings = get_step_readings(step)
    for name, (low, high) in episode.about.ranges.items():
        tolerance = (high - low) * _RANGE_TOLERANCE
        value = readings.get(name)
        if isinstance(value, float) and not low - tolerance <= value <= high + tolerance:
            yield f"{name} is outside {low:g} to {high:g}"


def run_builtin_checks(episode: Episode) -> Iterator[tuple[str, int, str]]:
    """Yield `(check name, step, message)` for every built-in check."""
    for region in episode.damage:
        yield "integrity", region.rows.start, str(region)
    if not episode.finished:
        yield "integrity", len(episode), "incomplete: the recorder was killed, or is still running"
    episode.check_size_limits()
    freeze_detector, previous = FreezeDetector(episode.about.steps_per_s), None
    with convert_parse_errors(episode.path):
        for step, observation in episode.steps_seen():
            if previous and previous.number + 1 == step.number:
                for check in (input_past_gate, keys_left_down, blind_confirm, overruns):
                    for step_index, message in check(episode, previous, step):
                        yield check.__name__, step_index, message
            for message in _check_reading_ranges(episode, previous := step):
                yield "out_of_range", step.number, message
            image = find_image(observation)
            if image is None and episode.frames:
                image = episode.read_image(step.number)
            if image is not None:
                yield from freeze_detector.add_step(step, image)
    yield from freeze_detector.finish_runs()
