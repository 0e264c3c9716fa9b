"""The environment that a profile describes, on any `Target`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
from gymnasium import spaces

from playgym.devices.keys import PAD_BUTTONS, normalize_key_name
from playgym.devices.target import (
    Controls,
    Snapshot,
    SupportsSnapshot,
    SupportsVersion,
    Target,
    rescale_point,
)
from playgym.diagnosis import Check
from playgym.envs.base import Observation, ResetResult, StepResult
from playgym.envs.info import build_info, encode_readings
from playgym.envs.object_snapshot import ObjectSnapshot
from playgym.envs.profile import Profile
from playgym.envs.profile.actions import ActionMapper, PartialAction, Phase, create_mouse_action
from playgym.envs.profile.conditions import Readings
from playgym.envs.profile.frame_reader import FrameReader
from playgym.envs.profile.reading_extractor import UNREADABLE, ReadingVector
from playgym.envs.profile.reset_script import ResetScript
from playgym.envs.profile.rewards import Scorer
from playgym.envs.profile.schema import ResetConfig
from playgym.envs.restorable import RestorableEnv
from playgym.envs.state import EnvState, HistoryEntry
from playgym.errors import PlaygymError, ProfileError, ResetError, StateError, format_unknown_name
from playgym.vision.frame import Frame, Pixels


class ProfileEnv(RestorableEnv):
    """An environment whose actions, readings, rewards and ends are defined by a profile.

    The first `reset` launches the game, as does `reset(options={"relaunch": True})`.

    Attributes:
        profile: The validated profile.
        target: The `Target` that runs the game.
        action_names: The action names, in index order.
        reading_names: The names of the entries of `obs["readings"]`, in order.
        idle_action: An action that sends no input, or None if the profile has none.
        realtime: Whether the game keeps running between steps.
    """

    metadata = {**RestorableEnv.metadata, "render_fps": 15}  # noqa: RUF012
    reset_flags = ("relaunch",)
    episode_attributes: ClassVar[tuple[str, ...]] = (
        *("_frame_reader", "_scorer", "_frame_count", "_overrun_count", "_sent_keys"),
        *("_refusal_code", "_image", "_readings"),
    )

    # Per-episode state. `_action_mapper` also has some: the tap offset and the pointer's cell.
    _frame_reader: FrameReader
    _scorer: Scorer
    _frame_count: int
    _overrun_count: int
    _sent_keys: dict[str, None]
    _refusal_code: str
    _image: Pixels
    _readings: Readings
    _frame: Frame | None = None

    def __init__(
        self,
        profile: Profile,
        target: Target,
        *,
        frame_size: tuple[int, int],
        realtime: bool,
        render_mode: str | None,
    ) -> None:
        steps_per_second = profile.step.fps / profile.step.frames
        super().__init__(
            profile.path.stem, render_mode=render_mode, steps_per_second=steps_per_second
        )
        self.profile, self.target = profile, target
        self._frame_size, self.realtime = frame_size, realtime
        self._action_mapper = ActionMapper(profile)
        self._launch_seed: int | None = None
        self._start_snapshot: Snapshot | None = None  # of the launch with `_launch_seed`
        self._reading_vector = ReadingVector(profile)
        self._text_names = profile.text_reading_names
        self._reset_script = ResetScript(profile, target, self._create_frame_reader)
        self.action_names = self._action_mapper.names
        self.action_space = self._action_mapper.space
        self.idle_action = self._action_mapper.idle_action
        self.reading_names = list(self._reading_vector.ranges)

        self._frame_reader = self._create_frame_reader()
        self._image_size = profile.observation.get_image_size(self._frame_reader.image_box)
        subspaces: dict[str, spaces.Space[Any]] = {
            "image": spaces.Box(0, 255, (*self._image_size[::-1], 3), np.uint8)
        }
        if self.reading_names:
            subspaces["readings"] = spaces.Box(
                UNREADABLE, 1, (len(self.reading_names),), np.float32
            )
        self.observation_space = cast(spaces.Space[Observation], spaces.Dict(subspaces))

    def _create_frame_reader(self) -> FrameReader:
        return FrameReader(self.profile, self._frame_size, can_wait=not self.realtime)

    def skip_reset_script(self) -> None:
        """Start later episodes without the `[reset]` script, in order to debug that script."""
        unscripted_profile = self.profile.model_copy(
            update={"reset": ResetConfig(wait_s=self.profile.reset.wait_s)}
        )
        self._start_snapshot = None
        self._reset_script = ResetScript(unscripted_profile, self.target, self._create_frame_reader)

    def _start_episode(self, options: Mapping[str, Any]) -> ResetResult:
        if options.get("relaunch"):
            self._start_snapshot = None
        return self._reset_game(relaunch=not self._is_running or options.get("relaunch", False))

    def _reset_game(self, *, relaunch: bool) -> ResetResult:
        self._action_mapper.reset()
        self._action_mapper.reset_pointer()
        game_seed = int(self.np_random.integers(2**31))
        try:
            self._start_game(game_seed, relaunch=relaunch)
            self._frame_count = self._overrun_count = 0
            self._sent_keys, self._refusal_code = {}, ""
            self._frame_reader = self._create_frame_reader()
            readings = self._read_frame()
        except ProfileError as error:  # the target does not know the profile's path
            raise ProfileError(f"{self.profile.path}: {error.message}", hint=error.hint) from None
        self._scorer = Scorer(self.profile, readings, is_hidden=self._frame_reader.is_hidden)
        return self._build_observation(readings), self._build_info(readings)

    def _start_game(self, seed: int, *, relaunch: bool) -> None:
        """Run the reset script, or restore the snapshot of an earlier launch with the same seed."""
        launch, target = self.profile.launch, self.target
        is_seeded = launch is None or launch.seeded
        seed, is_launch = seed * is_seeded, relaunch or self.profile.reset.always_relaunches
        is_repeated = is_launch and seed == self._launch_seed
        if is_repeated and self._start_snapshot:
            if self._start_snapshot.restore():
                return
            relaunch = True
        self._launch_seed, self._start_snapshot = seed if is_launch else None, None
        if relaunch:
            self._reset_script.launch_game(seed)
        else:
            self._reset_script.restart_episode(seed)
        target.prepare_episode()
        if is_launch and (is_repeated or not is_seeded) and isinstance(target, SupportsSnapshot):
            self._start_snapshot = target.take_snapshot()

    def _choose_start_state(self) -> str | None:
        names = self.profile.reset.start
        return names[self.np_random.integers(len(names))] if names else None

    def _load_state(self, name: str | os.PathLike[str]) -> EnvState:
        states = self.profile.states
        if states and isinstance(name, str) and name not in states and "." not in name:
            raise StateError(format_unknown_name("state", name, states))
        return EnvState.load(states.get(name, name) if isinstance(name, str) else name)

    def _encode_action(self, action: Any) -> HistoryEntry:
        if isinstance(action, PartialAction):
            axes = action.unspecified_axes
            return tuple(None if i - 1 in axes else n for i, n in enumerate(action.tolist()))
        return super()._encode_action(action)

    def _to_action(self, entry: HistoryEntry) -> Any:
        if self.profile.mouse and isinstance(entry, tuple) and None in entry:
            index, *cell = cast(tuple[Any, ...], entry)
            return create_mouse_action(index, cell, self.profile.mouse.grid)
        return super()._to_action(entry)

    def _get_hashed_arrays(self) -> Sequence[Pixels]:
        with self.target.capture_frame() as frame:
            return [frame.to_rgb()]

    def _take_snapshots(self) -> Sequence[Snapshot]:
        target, mapper = self.target, self._action_mapper
        if not (isinstance(target, SupportsSnapshot) and (snapshot := target.take_snapshot())):
            return ()
        attributes = [(self, self.episode_attributes), (mapper, mapper.episode_attributes)]
        return snapshot, ObjectSnapshot(attributes)

    def _build_restored_result(self) -> ResetResult:
        if self.render_mode:
            with self.target.capture_frame() as frame:
                self._frame = self._frame_reader.fit_frame(frame).to_owned()
        return self._build_observation(self._readings), self._build_info(self._readings)

    def get_game_version(self) -> str:
        """Return the version of a launched game, which must be running, or else ""."""
        return self.target.get_version() if isinstance(self.target, SupportsVersion) else ""

    def _create_reset_error(self, cause: PlaygymError) -> ResetError:
        table = "attach" if self.target.gate else "launch"  # only an attached game has a gate
        hint = f"{cause.hint} Check [{table}] in {self.profile.path}."
        return ResetError(cause.message, hint=hint.lstrip())

    def _decode_action(self, action: Any) -> list[Phase]:
        return self._action_mapper.get_next_phases(action)

    def _run_step(self, phases: list[Phase], /) -> StepResult:
        self._sent_keys, self._refusal_code, missed_frames = {}, "", 0
        for controls, frame_count in phases:
            self.target.send(controls)
            self._sent_keys |= dict.fromkeys(self.target.held)
            self._refusal_code = self._refusal_code or self.target.gate
            missed_frames += self.target.advance_frames(frame_count)
        self._frame_count += self.profile.step.frames + missed_frames
        self._overrun_count += missed_frames > 0
        readings = self._read_frame()
        reward, end, terminated, truncated = self._scorer.score_step(
            readings,
            self._frame_count / self.profile.step.fps,
            is_hidden=self._frame_reader.is_hidden,
        )
        if end:
            self.target.send(Controls())
        observation, info = self._build_observation(readings), self._build_info(readings, end)
        self.target.finish_step()
        return observation, reward, terminated, truncated, info

    def _build_lost_result(self, end: str, error: str) -> ResetResult:
        readings = dict.fromkeys(self.profile.readings)
        return self._build_observation(readings), self._build_info(readings, end, error)

    def _release_input(self) -> None:
        if self._is_running:
            self.target.send(Controls())
            self.target.prepare_episode()

    def _close_target(self) -> None:
        self._start_snapshot = None
        self.target.close()

    def drive(self, controls: Controls) -> None:
        """Send manual input for the duration of one step, unscored. `render` shows the result.

        The gates apply. `controls.point` is a pixel of the image that `render` returns.
        """
        self._require_running()
        self._is_replayable = False
        held = tuple(
            name for name in map(normalize_key_name, controls.held) if name not in PAD_BUTTONS
        )
        point, size = controls.point, self._frame.size if self._frame else self._frame_size
        point = point and rescale_point(point, size, self.profile.size)
        self.target.send(Controls(held, point, controls.move))
        self.target.advance_frames(self.profile.step.frames)
        with self.target.capture_frame() as frame:
            self._frame = self._frame_reader.fit_frame(frame).to_owned()

    def _read_frame(self) -> Readings:
        with self.target.capture_frame() as captured_frame:
            frame = self._frame_reader.fit_frame(captured_frame)
            regions = self._frame_reader.crop_regions(frame)
            self._image = frame.crop(self._frame_reader.image_box, self._image_size)
            if self.render_mode:
                self._frame = frame.to_owned()
        self._readings = self._frame_reader.read(regions, self._frame_count / self.profile.step.fps)
        return self._readings

    def _build_observation(self, readings: Readings) -> Observation:
        observation: Observation = {"image": self._image.copy()}
        if self.reading_names:
            observation["readings"] = self._reading_vector.encode(readings)
        return observation

    def _build_info(self, readings: Readings, end: str = "", error: str = "") -> dict[str, Any]:
        return build_info(
            encode_readings(readings, self._text_names),
            game_time_s=self._frame_count / self.profile.step.fps,
            overruns=self._overrun_count,
            sent=self._sent_keys,
            held=self.target.held,
            gate=self._refusal_code or self.target.gate,
            view=self._frame_reader.unreadable_reason,
            end=end,
            error=error,
        )

    def diagnose(self) -> list[Check]:
        """Check the target without changing it, for `playgym doctor`."""
        return self.target.diagnose()

    def render(self) -> Pixels | None:
        """Return the full-size RGB frame of the last observation."""
        return self._frame.to_rgb() if self._frame else None
