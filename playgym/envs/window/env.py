"""`playgym/Window-v0`."""

import os
import sys

from playgym.devices.launch_config import LaunchConfig
from playgym.devices.target import Target
from playgym.envs.profile import Profile, load_profile
from playgym.envs.profile.env import ProfileEnv
from playgym.envs.profile.loading import Functions
from playgym.envs.window.attach import create_attached_game
from playgym.errors import MissingDependencyError, ProfileError, UsageError, format_unknown_name

CLOCKS = ("lockstep", "realtime")


def create_private_game(profile: Profile, *, lockstep: bool) -> Target:
    """Return the target for a profile's `[launch]` table. Nothing is opened until `launch`."""
    if sys.platform != "linux":
        raise MissingDependencyError(
            f"Private displays need Linux, but the platform is {sys.platform!r}",
            hint="Add an [attach] table to the profile and pass control=, or try playgym/Arena-v0.",
        )
    from playgym.devices.private_game import PrivateGame  # imports on Linux only

    if profile.uses_pad:
        raise ProfileError(
            f"{profile.path}: a private display has no pad", hint="Use keys, or [attach]."
        )
    launch_table = dict(profile.launch or {})
    config = LaunchConfig(
        **launch_table, fps=profile.step.fps, profile_directory=profile.path.parent
    )
    return PrivateGame(config, lockstep=lockstep)


class WindowEnv(ProfileEnv):
    """Play an unmodified game through its window, on a private display or on your desktop.

    ## Action Space
    `Discrete`, over the profile's `[actions]` in order. With a `[mouse]` table it is
    `MultiDiscrete([actions, columns, rows])`.

    ## Observation Space
    A `Dict`. `"image"` is the scaled RGB screen. `"readings"`, when the profile has numeric
    readings, holds each one scaled from its range to 0..1, or -1 when it is unreadable.

    ## Rewards
    The sum of the profile's `[rewards]`, plus the reward of the end that was reached.

    ## Starting State
    The result of the profile's `[reset]` script. By default every episode is a new launch.

    ## Episode End
    One of the profile's `[ends]`, named in `info["end"]`. If the game or its display is lost, the
    episode is truncated with `"target_lost"` there and the cause in `info["error"]`.

    ## Arguments
    - `profile`: a built-in profile's name, or a TOML file.
    - `clock`: `"lockstep"` (game time advances only in `step`) or `"realtime"`. An attached game
      runs in real time.
    - `control`: `"live"` or `"dry-run"` attaches to the game on your desktop, using the profile's
      `[attach]` table.
    - `unattended`, `take_focus`, `start`, `program`: options for an attached game; see
      docs/guides/desktop.md.
    - `readings`, `rewards`: functions, by name, that replace or extend the profile's.
    - `render_mode`: `"rgb_array"` for the full frame.

    ## Version History
    - v0: first release.
    """

    def __init__(
        self,
        profile: str | os.PathLike[str] = "freedoom",
        *,
        clock: str | None = None,
        control: str | None = None,
        unattended: bool = False,
        take_focus: bool = True,
        start: str | None = None,
        program: str | None = None,
        readings: Functions | None = None,
        rewards: Functions | None = None,
        render_mode: str | None = None,
    ) -> None:
        if clock is not None and clock not in CLOCKS:
            raise UsageError(format_unknown_name("clock", clock, CLOCKS))
        loaded_profile = load_profile(profile, readings=readings, rewards=rewards)
        is_attached = loaded_profile.launch is None or (control, start, program) != (None,) * 3
        if is_attached and clock == "lockstep":
            raise UsageError(
                "clock='lockstep' is invalid for an attached game, which runs in real time",
                hint="Omit clock.",
            )
        realtime = is_attached or clock == "realtime"
        target = (
            create_attached_game(
                loaded_profile,
                control=control,
                unattended=unattended,
                take_focus=take_focus,
                start=start,
                program=program,
            )
            if is_attached
            else create_private_game(loaded_profile, lockstep=not realtime)
        )
        super().__init__(
            loaded_profile,
            target,
            frame_size=loaded_profile.size,
            realtime=realtime,
            render_mode=render_mode,
        )
