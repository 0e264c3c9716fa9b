"""The `RecordEpisodes` wrapper."""

import os
import threading
import weakref
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from playgym.envs.base import BaseEnv
from playgym.envs.profile.actions import PartialAction
from playgym.envs.protocols import get_refusal
from playgym.envs.restorable import RestorableEnv, Restore
from playgym.errors import OutputError, UsageError
from playgym.redaction import mask_values, redact_data
from playgym.replays.env_metadata import describe_env, find_env_secrets
from playgym.replays.writer import RecordingWriter
from playgym.wrappers.episode_loop import get_end_reason
from playgym.wrappers.wrapper_chain import Env, find_wrapper, release_input

_MAX_PENDING_EVENTS = 1000


class _RecorderState:
    """The state of the current episode. It outlives the wrapper, so a finalizer can close it."""

    def __init__(self, writer: RecordingWriter) -> None:
        self.writer = writer
        self.steps, self.score, self.gate = 0, 0.0, ""
        self.is_running = self.has_events = False

    def finish_episode(self, end: str) -> None:
        if self.is_running and (self.steps or self.has_events):
            self.writer.add_event("end", {"end": end, "steps": self.steps, "score": self.score})
        elif self.is_running:
            self.writer.discard_episode()  # the autoreset after a vector env's last episode
        self.is_running = False

    def close(self) -> None:
        if threading.current_thread() is self.writer.thread:  # the garbage collector ran there
            threading.Thread(target=self.close).start()
        elif self.writer.owner_pid == os.getpid():  # a forked child must not write these files
            self.finish_episode("closed")
            self.writer.close()


class RecordEpisodes(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Records every episode of an env losslessly, for `playgym.replays.load`.

    Args:
        env: The env to record. In a vector env, wrap each sub-environment.
        directory: The output directory, which several recorders may share.
        frames: Whether to also store `env.render()`, as H.264: True (lossy) or `"lossless"`.

    Attributes:
        path: The file of the latest episode.
    """

    def __init__(
        self,
        env: Env,
        directory: str | os.PathLike[str],
        *,
        frames: bool | Literal["lossless"] = False,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise UsageError(
                f"env must be a single gymnasium.Env, got {type(env).__name__}",
                hint="Wrap each sub-environment: "
                "gym.make_vec(..., wrappers=[lambda env: RecordEpisodes(env, directory)]).",
            )
        if frames not in (False, True, "lossless"):
            raise UsageError(f'frames must be True, False or "lossless", got {frames!r}')
        if frames and env.render_mode != "rgb_array":
            raise UsageError(
                f'frames needs an env with render_mode="rgb_array", got {env.render_mode!r}'
            )
        self.directory = Path(directory).expanduser().absolute()
        gym.utils.RecordConstructorArgs.__init__(self, directory=str(self.directory), frames=frames)
        gym.Wrapper.__init__(self, env)
        self.path: Path | None = None
        self._frames = frames
        self._has_autoreset = find_wrapper(env, gym.wrappers.Autoreset) is not None
        self._restorable = env.unwrapped if isinstance(env.unwrapped, RestorableEnv) else None
        self._recorded_restore: Restore | None = None
        self._env_metadata: dict[str, Any] = {}
        self._secrets: set[str] = set()
        self._state: _RecorderState | None = None
        self._pending_events: list[tuple[str, dict[str, Any]]] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Finish the running episode's file, and start the next."""
        state = self._state
        if state is None or state.writer.owner_pid != os.getpid():
            state = self._state = self._open_writer()
        self._wait_for_capacity(state)
        state.finish_episode("reset")
        observation, info = self.env.reset(seed=seed, options=options)
        self._start_episode(state, observation, info, seed=seed, options=options)
        return observation, info

    def _open_writer(self) -> _RecorderState:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"Cannot record into {self.directory}: {error.strerror}"
            raise OutputError(message, hint="Choose another directory.") from None
        lossless = self._frames == "lossless" if self._frames else None
        state = _RecorderState(RecordingWriter(self.directory, lossless_frames=lossless))
        self._finalizer = weakref.finalize(self, state.close)
        return state

    def _start_episode(
        self, state: _RecorderState, observation: Any, info: Any, *, seed: int | None, options: Any
    ) -> None:
        if isinstance(unwrapped := self.env.unwrapped, BaseEnv):
            seed = unwrapped.np_random_seed
        if self._restorable and (restore := self._restorable.last_restore):
            self._recorded_restore, options = restore, {"state": restore.state.to_dict()}
        else:
            options = redact_data(options)
        if not self._env_metadata:
            self._env_metadata = describe_env(self.env) | {"frames": self._frames}
            if isinstance(unwrapped, BaseEnv):
                self._env_metadata["game_version"] = unwrapped.get_game_version()
            self._secrets = find_env_secrets(self.env)
        frame = self._render_frame()
        self.path = state.writer.start_episode(
            self._env_metadata | {"seed": seed, "options": options}
        )
        state.steps, state.score, state.gate = 0, 0.0, ""
        state.is_running, state.has_events = True, False
        state.writer.add_row(observation, [None, 0.0, False, False, self._mask_error(info)], frame)
        while self._pending_events:
            kind, data = self._pending_events.pop(0)
            self.note(kind, **data)
        self._record_gate_change(state, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step and record. After a failed write, raise `OutputError` instead of stepping."""
        if (state := self._state) is None or not (state.is_running or state.steps):
            raise UsageError("No episode is being recorded", hint="Call reset().")
        self._wait_for_capacity(state)
        if self._restorable and (restore := self._restorable.last_restore):
            self._record_restore(state, restore)
        # An env may clip or scale the action in place.
        original_action = action if isinstance(action, int | np.generic) else deepcopy(action)
        try:
            result = observation, reward, terminated, truncated, info = self.env.step(action)
        except BaseException as error:
            self.note("error", type=type(error).__name__, action=original_action)
            raise
        if self._has_autoreset and not state.is_running:
            self._start_episode(state, observation, info, seed=None, options=None)
            return result
        if isinstance(action, PartialAction):  # the step has filled in the pointer's cell
            original_action = np.array(action)
        step = [
            info.get("action_taken", original_action),
            float(reward),
            bool(terminated),
            bool(truncated),
        ]
        state.writer.add_row(observation, [*step, self._mask_error(info)], self._render_frame())
        state.steps, state.score, state.is_running = state.steps + 1, state.score + step[1], True
        self._record_gate_change(state, info)
        if end := get_end_reason(terminated, truncated, info):
            state.finish_episode(end)
        return result

    def _record_restore(self, state: _RecorderState, restore: Restore) -> None:
        """Start a new episode after `restore_state`, which does not pass through wrappers."""
        if restore is self._recorded_restore:
            return
        if self.env.observation_space is not self.env.unwrapped.observation_space:
            raise UsageError(
                "restore_state() bypassed the observation wrappers inside RecordEpisodes",
                hint='Call reset(options={"state": state}) instead.',
            )
        state.finish_episode("restored")
        self._start_episode(state, *restore.result, seed=None, options=None)

    def _mask_secrets(self, values: dict[str, Any]) -> dict[str, Any]:
        """Mask the env's secrets in strings that may quote the game's output."""
        return {
            name: mask_values(value, self._secrets) if value and type(value) is str else value
            for name, value in values.items()
        }

    def _mask_error(self, info: dict[str, Any]) -> dict[str, Any]:
        if not (self._secrets and "error" in info):
            return info
        return info | self._mask_secrets({"error": info["error"]})

    def _wait_for_capacity(self, state: _RecorderState) -> None:
        try:
            state.writer.wait_for_capacity()
        except OutputError:
            release_input(self.env)  # no step follows, so a real-time game would keep the keys held
            raise

    def _render_frame(self) -> NDArray[np.uint8] | None:
        if not self._frames or (rendered := self.env.render()) is None:
            return None
        frame = np.array(rendered, order="C")
        if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
            message = f"render() must return uint8 RGB, got {frame.dtype} of shape {frame.shape}"
            raise UsageError(message, hint="Record without frames.")
        return frame

    def _record_gate_change(self, state: _RecorderState, info: Mapping[str, Any]) -> None:
        if (gate := get_refusal(info)) != state.gate:
            state.gate = gate
            if gate:
                self.note("takeover" if gate == "takeover" else "refusal", reason=gate)

    def note(self, kind: str, /, **data: Any) -> None:
        """Record an event at the latest observation. Any thread may call this."""
        if kind in ("start", "end"):
            raise UsageError(
                f"kind {kind!r} is reserved for the recorder", hint="Choose another kind."
            )
        if (state := self._state) and (state.is_running or state.steps):
            state.has_events = True
            state.writer.add_event(kind, self._mask_secrets(data))
        elif len(self._pending_events) < _MAX_PENDING_EVENTS:
            self._pending_events.append((kind, deepcopy(data)))
        else:
            raise UsageError(
                f"{_MAX_PENDING_EVENTS} events are pending with no episode", hint="Call reset()."
            )

    def finish_episode(self, end: str) -> None:
        """Finish the episode with the reason `end`, if the caller stops before the env does."""
        if self._state:
            self._state.finish_episode(end)

    def flush(self) -> None:
        """Block until all recorded data is written."""
        if self._state:
            self._state.writer.flush()

    def close(self) -> None:
        """Close the env, then finish the files."""
        try:
            self.env.close()
        finally:
            if self._state:
                self._state.close()
                self._finalizer.detach()
                self._state = None
