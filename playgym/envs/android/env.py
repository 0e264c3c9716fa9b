"""`playgym/Android-v0`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from playgym.devices.android import ui_tree
from playgym.devices.android.connection import CommandError
from playgym.devices.android.logcat import Logcat
from playgym.devices.android.practice.in_process import PracticeConnection
from playgym.devices.android.transport import Screenshot, Transport
from playgym.devices.target import Controls, Snapshot
from playgym.diagnosis import Check
from playgym.envs.android import diagnostics
from playgym.envs.android.actions import GridActionMapper, InputCommand, TouchActionMapper
from playgym.envs.android.extras import read_extras
from playgym.envs.android.manual_control import send_manual_input
from playgym.envs.android.phone import Phone
from playgym.envs.android.readings import DeviceReading, DeviceState, UiReading
from playgym.envs.android.reset_script import ResetScript, is_in_foreground
from playgym.envs.android.session import Approver
from playgym.envs.android.task import ACTION_KINDS, load_android_task
from playgym.envs.base import Observation, ResetResult, StepResult
from playgym.envs.info import InfoDict, InfoList, build_info, encode_readings
from playgym.envs.object_snapshot import ObjectSnapshot
from playgym.envs.profile.conditions import Readings
from playgym.envs.profile.fields import normalize_keyword, to_list, to_pixel_box
from playgym.envs.profile.frame_reader import FrameReader
from playgym.envs.profile.loading import Functions
from playgym.envs.profile.reading_extractor import UNREADABLE, ReadingVector
from playgym.envs.profile.rewards import Scorer
from playgym.envs.restorable import RestorableEnv
from playgym.errors import (
    PlaygymError,
    ResetError,
    TargetLostError,
    UsageError,
    format_unknown_name,
)
from playgym.safety import DRY_RUN
from playgym.vision.frame import Frame, Pixels

_MAX_ELAPSED_S = 60.0
_APP_CHECK_INTERVAL_S = 2.0
_TIME_EPSILON_S = 1e-6
_MIN_STREAM_SIDE = 640
_EPISODE_ATTRIBUTES = (
    *("_transport", "_device_state", "_frame_reader", "_scorer", "_step_count", "_overrun_count"),
    *("_start_time_s", "_last_frame_s", "_last_app_check_s", "_elapsed_s", "_step_deadline_s"),
    *("_fitted_frame", "_screenshot", "_readings", "_logcat", "_manual_controls"),
)
_ORIENTATIONS = np.eye(4, dtype=np.float32)


class AndroidEnv(RestorableEnv):
    """Play a phone, an emulator or the practice device by touch.

    ## Action Space
    `"grid"`: `Discrete`, named in `action_names`: wait, a tap on each cell, swipes, keys.
    `"touch"`: a `Box` from -1 to 1 with three numbers for each finger: down if above 0, x and y.
    An agent's actions, such as typing, are the methods of `phone`; call them between steps.

    ## Observation Space
    A `Dict`. `"image"` is the scaled RGB screen, upright. `"orientation"` is its rotation, one-hot
    over the four quarter turns. `"elapsed_s"` is the time since the last observation. `"readings"`
    is as in `Window-v0`, if the task has any.

    ## Rewards
    The sum of the task's `[rewards]`, plus the reward of the end that was reached.

    ## Starting State
    The result of the task's `[reset]` script; without one, the device's current state.

    ## Episode End
    One of the task's `[ends]` or `[limits]`, named in `info["end"]`. A lost device truncates with
    `"target_lost"` there and the cause in `info["error"]`, and the next `reset` reconnects.

    ## Arguments
    - `device`: a serial, `"host:port"`, `"attach"`, `"emulator[:AVD]"`, `"redroid[:IMAGE]"`,
      `"auto"` or `"practice"`; or a list, of which each env takes the first that is free.
    - `task`: a built-in task's name, a TOML file, or one of android_env's .textproto files.
    - `control`: `"live"` or `"dry-run"`; required for a user-owned device.
    - `actions`: `"grid"` or `"touch"`, overriding the task's setting.
    - `transport`: `"scrcpy"`, `"adb"`, or `"auto"` for scrcpy once it is installed.
    - `scrcpy_server`: the path of an existing scrcpy server file.
    - `ui_tree`: whether `info["ui"]` lists the screen's elements.
    - `approve`: `True`, or a function that asks the user to approve a shell command.
    - `pause_after_s`, `stop_after_s`: the idle timeouts of a device that playgym started.
    - `readings`, `rewards`: functions, by name, that replace or extend the task's.
    - `render_mode`: `"rgb_array"` for the full frame.

    ## Version History
    - v0: first release.
    """

    metadata = {**RestorableEnv.metadata, "playgym_policies": "android"}  # noqa: RUF012
    target_errors = (TargetLostError, CommandError)

    # Per-episode state.
    _transport: Transport
    _device_state: DeviceState
    _frame_reader: FrameReader
    _scorer: Scorer
    _step_count: int
    _overrun_count: int
    _start_time_s: float
    _last_frame_s: float
    _last_app_check_s: float
    _elapsed_s: float
    _step_deadline_s: float | None
    _fitted_frame: Frame
    _readings: Readings
    _known_action_count: int  # a higher `DeviceSession.action_count` means a `phone` action
    _screenshot: Screenshot | None = None

    def __init__(
        self,
        device: str | Sequence[str] = "auto",
        task: str | os.PathLike[str] | None = None,
        *,
        control: str | None = None,
        actions: str | None = None,
        transport: str = "auto",
        scrcpy_server: str | os.PathLike[str] | None = None,
        ui_tree: bool = False,
        approve: Approver = False,
        pause_after_s: float = 1200.0,
        stop_after_s: float = 1800.0,
        readings: Functions | None = None,
        rewards: Functions | None = None,
        render_mode: str | None = None,
    ) -> None:
        if actions not in (None, *ACTION_KINDS):
            raise UsageError(format_unknown_name("actions", actions, ACTION_KINDS))
        self.realtime = any(normalize_keyword(name) != "practice" for name in to_list(device))
        task = task or ("free" if self.realtime else "practice-game")
        self.profile = profile = load_android_task(task, readings=readings, rewards=rewards)
        self._include_ui = ui_tree
        self._step_period_s = profile.step.frames / profile.step.fps
        super().__init__(
            profile.path.stem, render_mode=render_mode, steps_per_second=1 / self._step_period_s
        )
        reading_types = [type(reading) for reading in profile.readings.values()]
        self._needs_ui = ui_tree or UiReading in reading_types
        needs_detail = not all(
            issubclass(reading_type, DeviceReading) for reading_type in reading_types
        )
        image_box = to_pixel_box(profile.observation.box, profile.size, profile.size)
        self._image_size = profile.observation.get_image_size(image_box)
        required_side = max(profile.size) * self._image_size[0] // image_box.size[0]
        self.phone = Phone(
            device,
            control=control,
            transport=transport,
            scrcpy_server=scrcpy_server,
            approve=approve,
            pause_after_s=pause_after_s,
            stop_after_s=stop_after_s,
            stream_side=profile.screen.stream_side
            or (max(profile.size) if needs_detail else max(required_side, _MIN_STREAM_SIDE)),
            stream_fps=min(max(round(2 / self._step_period_s), 30), 60),
        )
        self._session, self._reset_script = self.phone.session, ResetScript(profile, self.phone)
        self._ownership = self._session.ownership  # `phone` can open the device before `reset`
        self._text_names = profile.text_reading_names

        self.actions = (
            GridActionMapper if (actions or profile.actions.kind) == "grid" else TouchActionMapper
        )(profile)
        self.action_space, self.action_names = self.actions.space, self.actions.names
        self.idle_action = self.actions.idle_action
        self._reading_vector = ReadingVector(profile)
        self.reading_names = list(self._reading_vector.ranges)
        subspaces: dict[str, spaces.Space[Any]] = {
            "image": spaces.Box(0, 255, (*self._image_size[::-1], 3), np.uint8),
            "orientation": spaces.Box(0, 1, (4,), np.float32),
            "elapsed_s": spaces.Box(0, _MAX_ELAPSED_S, (1,), np.float32),
        }
        if self.reading_names:
            subspaces["readings"] = spaces.Box(
                UNREADABLE, 1, (len(self.reading_names),), np.float32
            )
        self.observation_space = cast(spaces.Space[Observation], spaces.Dict(subspaces))

        self._logcat: Logcat | None = None
        self._manual_controls = Controls()

    def _start_episode(self, options: Mapping[str, Any]) -> ResetResult:
        device_seed = int(self.np_random.integers(2**31))
        try:
            return self._reset_device(device_seed)
        except TargetLostError:  # the device may have disconnected and returned since the last step
            return self._reset_device(device_seed)

    def _create_reset_error(self, cause: PlaygymError) -> ResetError:
        return ResetError(cause.message, hint=cause.hint or "Check the device, then reset again.")

    def _reset_device(self, device_seed: int) -> ResetResult:
        with self._session.acquire_transport() as transport:
            transport.set_fingers({})
            if isinstance(transport.connection, PracticeConnection):
                transport.connection.reset(device_seed)
            if is_live := self._session.rejection_reason != DRY_RUN:
                self._reset_script.prepare_device()
        with self._session.acquire_transport() as transport:  # a snapshot restore replaces it
            transport.require_fingers(self.actions.finger_count)
            self._open_logcat(transport)
            if is_live:
                self._reset_script.start_episode()
            if self._logcat:
                self._logcat.discard_pending()
            transport.wait_for_fresh_frame()
            self._device_state = device_state = DeviceState()
            bound_readings = {
                name: reading.bind_state(device_state)
                if isinstance(reading, DeviceReading)
                else reading
                for name, reading in self.profile.readings.items()
            }
            task = self.profile.model_copy(update={"readings": bound_readings})
            self._frame_reader = FrameReader(task, task.size, can_wait=not self.realtime)
            now_s = transport.connection.get_time()
            self._start_time_s = self._last_frame_s = self._last_app_check_s = now_s
            self._step_count = self._overrun_count = 0
            self._step_deadline_s = None
            self._session.sent_actions.clear()
            self._known_action_count = self._session.action_count
            readings = self._read_device(transport)
            self._scorer = Scorer(self.profile, readings)
            return self._build_observation(readings), self._build_info(readings)

    def _open_logcat(self, transport: Transport) -> None:
        if self._logcat is None and (filters := self.profile.log_filters):
            self._logcat = Logcat(transport.connection, filters)
            self._session.on_disconnect(self._close_logcat)

    def _close_logcat(self) -> None:
        if self._logcat:
            self._logcat.close()
        self._logcat = None

    def _decode_action(self, action: Any) -> InputCommand:
        try:
            return self.actions.decode_action(action, self._transport)
        except UsageError:
            self.release()
            raise

    def _run_step(self, action: InputCommand, /) -> StepResult:
        with self._session.acquire_transport(expected=self._transport) as transport:
            readings = self._execute_action(action, transport)
            reward, end, terminated, truncated = self._scorer.score_step(
                readings, self._last_frame_s - self._start_time_s
            )
            if not end and (end := self._check_limits(transport)):
                truncated = True
            if end:
                transport.set_fingers({})
        observation, info = self._build_observation(readings), self._build_info(readings, end)
        return observation, reward, terminated, truncated, info

    def _clean_up_after_failure(self, *, is_target_lost: bool) -> None:
        """Keep a selected device, so that `reset` reconnects to it and need not boot it again."""
        if self._session.runtime is None:
            self.close()
        elif is_target_lost:
            self.snapshots.clear()
            self._session.disconnect()
        else:
            self.release()

    def _build_lost_result(self, end: str, error: str) -> ResetResult:
        self._device_state, readings = DeviceState(), dict.fromkeys(self.profile.readings)
        return self._build_observation(readings), self._build_info(readings, end, error)

    def _execute_action(self, action: InputCommand, transport: Transport) -> Readings:
        connection, (name, send) = transport.connection, action
        # Time spent in `phone` methods since the last step is not an overrun.
        if self._step_deadline_s is None or self._session.sent_actions:
            self._step_deadline_s = connection.get_time()
        deadline_s = self._step_deadline_s + self._step_period_s
        if name and not self._session.authorize_input(name):
            send(transport)
            self._session.sent_actions[name] = None
        if (
            connection.get_time() > deadline_s + _TIME_EPSILON_S
        ):  # an overrun: the input still needs time to take effect
            self._overrun_count += 1
            deadline_s = connection.get_time() + self._step_period_s / 2
        connection.sleep(deadline_s - connection.get_time())
        self._step_deadline_s, self._step_count = deadline_s, self._step_count + 1
        return self._read_device(transport)

    def _read_device(self, transport: Transport) -> Readings:
        connection, device_state = transport.connection, self._device_state
        if self._needs_ui:
            try:
                device_state.elements = ui_tree.dump_elements(connection)
            except CommandError:
                device_state.elements = None
        self._transport, self._screenshot = transport, transport.capture_frame()
        device_state.log_lines = self._logcat.read_lines() if self._logcat else ()
        self._elapsed_s, self._last_frame_s = (
            connection.get_time() - self._last_frame_s,
            connection.get_time(),
        )
        self._fitted_frame = self._frame_reader.fit_frame(self._screenshot.frame)
        self._readings = self._frame_reader.read(
            self._frame_reader.crop_regions(self._fitted_frame),
            self._last_frame_s - self._start_time_s,
        )
        return self._readings

    def _has_unlogged_input(self) -> bool:
        has_phone_actions = self._session.action_count != self._known_action_count
        return has_phone_actions or super()._has_unlogged_input()

    def _get_hashed_arrays(self) -> Sequence[Pixels]:
        with self._session.acquire_transport(self._transport) as transport:
            return [transport.capture_frame().frame.pixels]

    def _take_snapshots(self) -> Sequence[Snapshot]:
        connection = cast(PracticeConnection, self._transport.connection)
        attributes = [
            (self, _EPISODE_ATTRIBUTES),
            (self._session, ["sent_actions"]),
            (self._device_state, [field.name for field in fields(DeviceState)]),
            *((owner, None) for owner in (self._transport, connection, connection.device)),
        ]
        return [ObjectSnapshot(attributes)]

    def _build_restored_result(self) -> ResetResult:
        self._known_action_count, sent = self._session.action_count, self._session.sent_actions
        result = self._build_observation(self._readings), self._build_info(self._readings)
        self._session.sent_actions = sent  # the next step reports them
        return result

    def _check_limits(self, transport: Transport) -> str:
        limits = self.profile.limits
        if limits.steps and self._step_count >= limits.steps:
            return "max_steps"
        if (
            limits.seconds
            and self._last_frame_s - self._start_time_s + _TIME_EPSILON_S >= limits.seconds
        ):
            return "max_seconds"
        if limits.stay_in and self._last_frame_s >= self._last_app_check_s + _APP_CHECK_INTERVAL_S:
            self._last_app_check_s = self._last_frame_s
            if is_in_foreground(transport.connection, limits.stay_in) is False:
                return "left_app"
        return ""

    def _build_observation(self, readings: Readings) -> Observation:
        observation: Observation = {
            "image": self._fitted_frame.crop(self._frame_reader.image_box, self._image_size),
            "orientation": _ORIENTATIONS[cast(Screenshot, self._screenshot).rotation].copy(),
            "elapsed_s": np.array([min(self._elapsed_s, _MAX_ELAPSED_S)], np.float32),
        }
        if self.reading_names:
            observation["readings"] = self._reading_vector.encode(readings)
        return observation

    def _build_info(self, readings: Readings, end: str = "", error: str = "") -> dict[str, Any]:
        session, device_state, redact = (
            self._session,
            self._device_state,
            self.phone.redact_typed_text,
        )
        sent, session.sent_actions = session.sent_actions, {}
        fingers = session.transport.fingers if session.transport else {}
        elements = (device_state.elements or ()) if self._include_ui else ()
        messages = (line.message for line in device_state.log_lines)
        readings = {k: redact(v) if isinstance(v, str) else v for k, v in readings.items()}
        return build_info(
            encode_readings(readings, self._text_names),
            game_time_s=self._last_frame_s - self._start_time_s,
            overruns=self._overrun_count,
            sent=sent,
            held=(f"finger_{finger}" for finger in sorted(fingers)),
            gate=session.rejection_reason if session.transport else "",
            end=end,
            error=error,
        ) | {
            "device": self._transport.connection.serial,
            "transport": self._transport.name,
            "frame_age_s": max(
                self._last_frame_s - cast(Screenshot, self._screenshot).timestamp_s, 0.0
            ),
            "ui": InfoList(element.to_redacted_dict(redact) for element in elements),
            "extras": InfoDict(read_extras(self.profile.log.extras, messages, redact)),
        }

    def _release_input(self) -> None:
        self._step_deadline_s, self._manual_controls = None, Controls()
        self._session.release_fingers()

    def drive(self, controls: Controls) -> None:
        """Send manual input for the duration of one step, unscored."""
        self._require_running()
        self._is_replayable = False
        with self._session.acquire_transport(self._transport) as transport:
            size = cast(Screenshot, self._screenshot).frame.size
            previous, self._manual_controls = self._manual_controls, controls
            if (controls.held or previous.held) and not self._session.authorize_input("person"):
                send_manual_input(transport, previous, controls, size)
            transport.connection.sleep(self._step_period_s)
            self._screenshot, self._step_deadline_s = transport.capture_frame(), None

    def render(self) -> Pixels | None:
        """Return the full-size RGB frame of the last observation."""
        return self._screenshot.frame.to_rgb() if self._screenshot and self.render_mode else None

    def diagnose(self) -> list[Check]:
        """Check adb, the device and scrcpy, without starting or changing anything."""
        return diagnostics.run_diagnostics(self._session.config)

    def _close_target(self) -> None:
        self.phone.close()
