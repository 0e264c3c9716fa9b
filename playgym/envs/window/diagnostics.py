"""The `playgym doctor` checks of a game on the user's desktop."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec

from playgym.devices.desktop import gamepad
from playgym.devices.desktop.protocols import Desktop, Window
from playgym.devices.desktop.window_capture import WindowCapture
from playgym.devices.desktop.window_matching import WindowMatcher, describe_window
from playgym.devices.desktop_factory import open_desktop
from playgym.devices.target import UnreadableFrame
from playgym.diagnosis import Check, Level
from playgym.envs.profile import Profile
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.envs.profile.schema import AttachConfig
from playgym.errors import PlaygymError
from playgym.safety import explain
from playgym.safety.anticheat import find_running_anticheat
from playgym.safety.idle_time import get_last_user_input_time
from playgym.safety.ipc import InputProcessConfig
from playgym.safety.refusal_messages import get_message_and_hint
from playgym.vision.frame import Frame, has_same_aspect_ratio


def is_size_compatible(size: tuple[int, int], profile: Profile) -> bool:
    """Return whether the profile's reading boxes can be scaled to a frame of `size`."""
    return not profile.readings or has_same_aspect_ratio(size, profile.size)


def _build_refusal_check(name: str, level: Level, code: str) -> Check:
    return Check(name, level, *get_message_and_hint(code))


def run_desktop_checks(
    profile: Profile,
    attach_config: AttachConfig,
    matcher: WindowMatcher,
    input_config: InputProcessConfig,
) -> list[Check]:
    """Check the desktop and one frame, without launching, changing focus or sending input."""
    checks = [check_anticheat(attach_config.anticheat)]
    if input_config.uses_gamepad and not find_spec("vgamepad"):
        checks.append(
            Check("gamepad", "missing", "vgamepad is not installed", gamepad.INSTALL_HINT)
        )
    with ExitStack() as cleanup:
        try:
            desktop = open_desktop()
            cleanup.callback(desktop.close)
            checks += [*desktop.run_diagnostics(), _check_presence(desktop, input_config)]
            windows = desktop.list_windows()
            if not (window_info := matcher.find_best_match(windows)):
                level: Level = "blocked" if attach_config.start == "attach" else "risk"
                remedy = "Start the game, or correct [attach]."
                return [*checks, Check("window", level, matcher.format_no_match(windows), remedy)]
            window = desktop.open_window(window_info.handle)
            checks += [
                Check("window", "ready", describe_window(window_info)),
                *_check_input(window, input_config),
            ]
            if window.is_suspended():
                checks.append(Check("process", "blocked", "the game is suspended", "Resume it."))
            checks += _check_capture(WindowCapture(window, cleanup), profile)
        except PlaygymError as error:
            checks.append(Check.from_error("window", error))
    return checks


def check_anticheat(extra_names: tuple[str, ...] = ()) -> Check:
    """Scan for the known anti-cheat programs, and for `extra_names`."""
    try:
        detected = find_running_anticheat(extra_names)
    except OSError as error:
        remedy = "Let this user list the running programs."
        return Check("anti-cheat", "blocked", f"the scan failed: {error}", remedy)
    if detected:
        return Check(
            "anti-cheat", "blocked", f"running: {', '.join(detected)}", explain("anticheat")
        )
    return Check("anti-cheat", "ready", "no known anti-cheat is running")


def _check_presence(desktop: Desktop, config: InputProcessConfig) -> Check:
    if math.isinf(config.unattended_timeout_s):
        return Check("presence", "ready", "unattended play is allowed")
    if time.monotonic() - get_last_user_input_time(desktop) > config.unattended_timeout_s:
        return _build_refusal_check("presence", "blocked", "unattended")
    return Check(
        "presence",
        "ready",
        f"input is refused {config.unattended_timeout_s:g} s after your last input",
    )


def _check_input(window: Window, config: InputProcessConfig) -> Iterator[Check]:
    if window.has_focus():
        yield Check("focus", "ready", "the game has focus")
    elif config.take_focus:
        yield Check("focus", "ready", "the game will be focused once")
    else:
        yield _build_refusal_check("focus", "risk", "not_focused")
    if (name := window.get_input_method()) == "":
        yield Check("layout", "ready", "no input method intercepts keys")
    else:
        detail = f"input method {name}; playgym will switch it off" if name else "unreadable"
        yield Check("layout", "risk", detail, "If keys get lost, choose an English layout.")
    if window.is_elevated():
        yield _build_refusal_check("elevation", "blocked", "elevated")
    else:
        yield Check("elevation", "ready", "input can reach the game")


def _check_capture(capture: WindowCapture, profile: Profile) -> Iterator[Check]:
    frame = capture.capture_frame()
    reason = frame.reason if isinstance(frame, UnreadableFrame) else ""
    if frame and reason != "minimised":
        yield _check_size(frame, profile)
    if frame and capture.last_backend:
        yield Check("capture", "ready", f"by {capture.last_backend.name}")
        if profile.readings and is_size_compatible(frame.size, profile):
            yield _check_hud(frame, profile)
    else:  # the terminal that runs this is often what covers the game
        yield _build_refusal_check(
            "capture", "risk" if reason == "covered" else "blocked", reason or "black"
        )


def _check_size(frame: Frame, profile: Profile) -> Check:
    actual, expected = ("x".join(map(str, size)) for size in (frame.size, profile.size))
    if actual == expected or not profile.readings:
        return Check("size", "ready", actual)
    level: Level = "risk" if is_size_compatible(frame.size, profile) else "blocked"
    detail = f"{actual}, and the readings are defined for {expected}"
    return Check("size", level, detail, f"Set the game to {expected}, in a window.")


def _check_hud(frame: Frame, profile: Profile) -> Check:
    extractor = ReadingExtractor(profile, frame.size)
    readings = extractor.read(extractor.crop_regions(frame))
    nonzero_names = [name for name, value in readings.items() if value]
    if readings.get("hud") if "hud" in readings else nonzero_names:
        return Check("hud", "ready", f"showing: {', '.join(nonzero_names)}")
    remedy = "Leave the menus. If the HUD is showing, check the boxes with playgym calibrate."
    return Check("hud", "risk", "no HUD is read in this frame", remedy)
