"""`clone_state` and `restore_state`, for envs whose episodes depend only on seed and actions."""

import hashlib
import logging
import os
import pickle
import secrets
import weakref
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from numpy.typing import NDArray

from playgym.devices.target import Snapshot
from playgym.envs.base import BaseEnv, ResetResult, StepResult
from playgym.envs.object_snapshot import ObjectSnapshot
from playgym.envs.snapshot_cache import CachedSnapshot, SnapshotCache
from playgym.envs.state import MAX_ACTIONS, EnvState, HistoryEntry
from playgym.errors import StateError, UnsupportedError, UsageError

StateLike = EnvState | str | os.PathLike[str]

_log = logging.getLogger(__name__)


class Restore(NamedTuple):
    """A state that was restored, with the observation and `info` at that state."""

    state: EnvState
    result: ResetResult


class RestorableEnv(BaseEnv):
    """An env with saved states, unless its target runs in real time.

    A restore uses the state's memory snapshot if that is still valid. Otherwise it replays the
    actions, from the nearest earlier snapshot or from a reset. Both are checked by the frame hash.

    Attributes:
        realtime: Whether the game keeps running between steps.
        snapshots: The snapshot cache. Set its `budget_bytes` to change the memory limit.
        last_restore: The latest restore, until the next step or reset.
        replayable_methods: The methods without arguments that may appear in `EnvState.actions`.
    """

    value_options = ("state",)
    replayable_methods: ClassVar[tuple[str, ...]] = ("release",)

    realtime: bool
    last_restore: Restore | None = None

    # Per-episode state.
    _episode_seed: int
    _history: list[HistoryEntry]
    _is_replayable: bool = True
    _last_end: str = ""

    def __init__(self, game_name: str, *, render_mode: str | None, steps_per_second: float) -> None:
        super().__init__(game_name, render_mode=render_mode, steps_per_second=steps_per_second)
        self.snapshots, self._history = SnapshotCache(), []

    def clone_state(self) -> EnvState:
        """Return the current state. The episode continues as if this had not been called.

        Raises:
            UnsupportedError: The target runs in real time.
        """
        self._require_restorable()
        self._require_running()
        try:
            state = EnvState(
                self._game_name,
                self._episode_seed,
                tuple(self._history),
                self._hash_frame(),
                not self._has_unlogged_input(),
                secrets.token_hex(16),
            )
            self._cache_snapshot(state)
        except BaseException as error:
            self._abort_episode(is_target_lost=isinstance(error, self.target_errors))
            raise
        weakref.finalize(state, self.snapshots.released_keys.append, state.key)
        return state

    def restore_state(self, state: StateLike) -> ResetResult:
        """Continue from a state, a state file or a profile's named state.

        Returns:
            The observation and `info` at that state. `info["restore"]` is "snapshot" or "replay".

        Raises:
            UnsupportedError: The target runs in real time.
            StateError: The state is invalid, is from another game, or was not reproduced.
        """
        self._ownership.check_owner()
        resolved_state = self._resolve_state(state)
        if self._np_random is None:
            gym.Env.reset(self, seed=resolved_state.seed)
        return self._open_episode(lambda: self._restore_episode(resolved_state))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        """Start an episode: from `options["state"]`, if that is set, as `restore_state` does."""
        if isinstance(options, Mapping) and options.get("state") is not None:
            options = {**options, "state": self._resolve_state(options["state"])}
        return super().reset(seed=seed, options=options)

    def _begin_episode(self, options: Mapping[str, Any]) -> ResetResult:
        if state := options.get("state") or self._choose_start_state():
            if options.get("relaunch"):
                self._close_target()
            return self._restore_episode(self._resolve_state(state))
        result = self._start_episode(options)
        self._episode_seed, self._history = self.np_random_seed, []
        self._is_replayable, self._last_end, self.last_restore = True, "", None
        return result

    def _take_step(self, action: Any, decoded_action: Any) -> StepResult:
        if not self.realtime:
            self._log_entry(self._encode_action(action))
        self.last_restore = None
        result = self._run_step(decoded_action)
        self._last_end = result[4]["end"]
        return result

    def close(self) -> None:
        """Release all input, close the target and discard the snapshots. Idempotent."""
        self.snapshots.clear()
        super().close()

    def release(self) -> None:
        """Release all held input. The episode continues, and the next step is not an overrun."""
        self._log_call("release")
        super().release()

    def _log_call(self, method_name: str) -> None:
        if not self.realtime:
            self._log_entry(method_name)

    def _log_entry(self, entry: HistoryEntry) -> None:
        if len(self._history) < MAX_ACTIONS:
            self._history.append(entry)
        else:
            self._is_replayable = False

    def _has_unlogged_input(self) -> bool:
        return not self._is_replayable

    def _require_restorable(self) -> None:
        if self.realtime:
            raise UnsupportedError(
                f"{self._game_name} runs in real time, so its state cannot be saved or restored",
                hint="Use a launched game in lockstep, or a practice target.",
            )

    def _resolve_state(self, state: object) -> EnvState:
        self._require_restorable()
        if isinstance(state, str | os.PathLike):
            state = self._load_state(state)
        if not isinstance(state, EnvState):
            raise UsageError(f"state must be from clone_state(), or a path, got {state!r:.80}.")
        if state.game != self._game_name:
            raise StateError(f"The state is from {state.game!r:.80}, not {self._game_name!r}")
        if not self.snapshots.get_snapshot(state.key):
            state.require_replayable()
        return state

    def _hash_frame(self) -> str:
        digest = hashlib.sha256()
        for array in self._get_hashed_arrays():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    def _cache_snapshot(self, state: EnvState) -> None:
        try:
            parts = self._take_snapshots()
        except (TypeError, AttributeError, pickle.PicklingError) as error:  # a custom reader
            _log.info("No snapshot, because a value cannot be copied: %s", error)
            return
        if parts:
            self.snapshots.add_snapshot(state, [*parts, ObjectSnapshot([(self, ["_last_end"])])])

    def _restore_snapshot(self, entry: CachedSnapshot | None) -> bool:
        if entry is None:
            return False
        if is_restored := all(part.restore() for part in entry.parts):
            self._is_running = True
        else:
            self.snapshots.remove_snapshot(entry.key)
        return is_restored

    def _restore_episode(self, state: EnvState) -> ResetResult:
        method = "snapshot"
        if not (
            self._restore_snapshot(self.snapshots.get_snapshot(state.key))
            and self._hash_frame() == state.frame_hash
        ):
            self.snapshots.remove_snapshot(state.key)
            self._replay_state(state)
            self._cache_snapshot(state)
            method = "replay"
        self._episode_seed, self._history = state.seed, list(state.actions)
        self._is_replayable = state.is_replayable
        observation, info = self._build_restored_result()
        info |= {"end": self._last_end, "restore": method}
        copied_observation = {name: array.copy() for name, array in observation.items()}
        self.last_restore = Restore(replace(state), (copied_observation, dict(info)))
        return observation, info

    def _replay_state(self, state: EnvState) -> None:
        state.require_replayable()
        ancestor = self.snapshots.find_ancestor(state)
        if ancestor and self._restore_snapshot(ancestor):
            entries = state.actions[len(ancestor.actions or ()) :]
        else:
            generator, entries = self._np_random, state.actions
            self._np_random, self._is_running = seeding.np_random(state.seed)[0], False
            try:
                self._start_episode({})
            finally:
                self._np_random = generator
            self._is_running, self._last_end = True, ""
        for entry in entries:
            if entry in self.replayable_methods:
                getattr(self, str(entry))()
                continue
            try:
                decoded_action = self._decode_action(self._to_action(entry))
            except (ValueError, TypeError, OverflowError):
                raise StateError(f"The state has the invalid action {entry!r:.80}") from None
            self._last_end = self._run_step(decoded_action)[4]["end"]
        if self._hash_frame() != state.frame_hash:
            raise StateError(
                f"Replaying the state's {len(state.actions):,} actions gave another frame: the "
                "game, its profile or the env's arguments differ, or the game is not repeatable",
                hint="Check it with playgym doctor, and call reset().",
            )

    def _encode_action(self, action: Any) -> HistoryEntry:
        """Return a valid `action` as plain data."""
        if type(action) is int:
            return action
        values = np.asarray(action).tolist()
        entry: HistoryEntry = tuple(values) if isinstance(values, list) else values
        return entry

    def _to_action(self, entry: HistoryEntry) -> Any:
        """Return the action that `_encode_action` converted to `entry`."""
        return np.array(entry) if isinstance(entry, tuple) else entry

    def _load_state(self, name: str | os.PathLike[str]) -> EnvState:
        """Return the state that a name or a path refers to."""
        return EnvState.load(name)

    def _choose_start_state(self) -> StateLike | None:
        """Return the state that a `reset` without one starts from, if any."""
        return None

    @abstractmethod
    def _get_hashed_arrays(self) -> Sequence[NDArray[Any]]:
        """Return the current frame, or other data that identifies the game's state."""

    @abstractmethod
    def _take_snapshots(self) -> Sequence[Snapshot]:
        """Return snapshots of the target and then of the per-episode state, or none at all."""

    @abstractmethod
    def _build_restored_result(self) -> ResetResult:
        """Return the last observation and `info` again, after a restore."""
