"""Bring a game to the start of an episode."""

import logging
from collections.abc import Callable

from playgym.devices.target import Controls, Target
from playgym.envs.profile import Profile
from playgym.envs.profile.conditions import evaluate_conditions
from playgym.envs.profile.frame_reader import FrameReader
from playgym.envs.profile.schema import ScriptStep
from playgym.errors import RefusedError, ResetError, TargetLostError
from playgym.safety import DRY_RUN, explain

_log = logging.getLogger(__name__)


class ResetScript:
    """Runs a profile's `[reset]` table."""

    def __init__(
        self, profile: Profile, target: Target, create_reader: Callable[[], FrameReader]
    ) -> None:
        self._profile, self._target, self._create_reader = profile, target, create_reader

    def launch_game(self, seed: int) -> None:
        """Launch the game and run `after_launch`, or attach and run `between_episodes`."""
        if not self._try_launch(seed):
            self._run_script("between_episodes", seed)

    def _try_launch(self, seed: int) -> bool:
        if (frames_used := self._target.launch(seed)) is None:
            return False
        self._wait_frames(self._profile.step.to_frames(self._profile.reset.wait_s) - frames_used)
        self._run_script("after_launch", seed)
        return True

    def restart_episode(self, seed: int) -> None:
        """Run `between_episodes` in the running game, and relaunch the game if that fails."""
        try:
            self._target.send(Controls())
            self._run_script("between_episodes", seed)
        except (ResetError, TargetLostError) as error:
            _log.warning("Relaunching the game: %s", error)
            self.launch_game(seed)

    def _run_script(self, script_name: str, seed: int) -> None:
        if self._target.gate == DRY_RUN:
            return
        line: ScriptStep
        for index, line in enumerate(getattr(self._profile.reset, script_name)):
            if line.relaunch:
                self._try_launch(seed)
            if line.until:
                self._repeat_until(line, f"reset.{script_name}[{index}]")
            else:
                for _ in range(line.times):
                    self._run_line(line)

    def _repeat_until(self, line: ScriptStep, key_path: str) -> None:
        step, reader, elapsed_frames = self._profile.step, self._create_reader(), 0
        while True:
            with self._target.capture_frame() as frame:
                regions = reader.crop_regions(frame)
            readings = reader.read(regions, elapsed_frames / step.fps)
            if not reader.is_hidden and evaluate_conditions(line.until, readings):
                return
            if elapsed_frames >= step.to_frames(line.timeout_s):
                condition = " and ".join(map(str, line.until))
                raise ResetError(
                    f"{self._profile.path}: {key_path}: {condition} did not hold within "
                    f"{line.timeout_s:g} s; the readings are {readings}",
                    hint="Inspect the screen with playgym calibrate --no-script.",
                )
            elapsed_frames += self._run_line(line) or self._wait_frames(step.frames)

    def _run_line(self, line: ScriptStep) -> int:
        step, elapsed_frames = self._profile.step, 0
        if line.press or line.point:
            hold_frames = max(step.to_frames(line.hold_s), 1)
            point = self._profile.to_pixel(line.point) if line.point else None
            for controls in (Controls(line.press, point), Controls()):
                self._target.send(controls)
                if gate := self._target.gate:
                    raise RefusedError("The reset script's input was refused", hint=explain(gate))
                elapsed_frames += self._wait_frames(hold_frames)
        return elapsed_frames + self._wait_frames(step.to_frames(line.wait_s))

    def _wait_frames(self, frame_count: int) -> int:
        for _ in range(frame_count):  # one at a time, so that a new window is focused promptly
            self._target.advance_frames(1)
        return frame_count
