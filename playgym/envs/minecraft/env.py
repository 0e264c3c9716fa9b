"""`playgym/Minecraft-v0`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from playgym.devices.minecraft.protocol import READ_OPS, TICK_S, OpError, Reply, require_op
from playgym.devices.target import Controls, Snapshot
from playgym.diagnosis import Check
from playgym.envs.base import Observation, ResetResult, StepResult
from playgym.envs.info import NAN, InfoDict, InfoList, build_info
from playgym.envs.minecraft.actions import (
    KEY_ACTION_SIZES,
    decode_key_action,
    decode_skill_action,
    decode_user_input,
    get_skill_action_sizes,
)
from playgym.envs.minecraft.observations import (
    build_observation,
    build_observation_space,
    render_image,
)
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.practice import PracticeConnection
from playgym.envs.minecraft.settings import MinecraftConfig
from playgym.envs.minecraft.skills.jobs import Job, JobReport, Skill
from playgym.envs.minecraft.tasks import Task
from playgym.envs.object_snapshot import ObjectSnapshot
from playgym.envs.restorable import RestorableEnv
from playgym.errors import PlaygymError, ResetError, TargetLostError, UnsupportedError, UsageError
from playgym.safety import Gate
from playgym.vision.frame import Pixels

_FRAME_SIZE = (640, 360)
_WORLD_LOAD_TIMEOUT_S = 600
_EPISODE_ATTRIBUTES = (
    *("task", "_start_position", "_last_tick", "_elapsed_ticks", "_last_action", "_job"),
    "_scheduled_job",
)


class MinecraftEnv(RestorableEnv):
    """Minecraft 1.20.1: a Forge client, a player on a server, or a practice world in process.

    ## Action Space
    `MultiDiscrete`. With `actions="keys"`: walk, strafe, jump, pace, hand, turn, tilt and slot.
    With `actions="skills"`: a skill, a cell's offset and an item. All zeros is idle.

    ## Observation Space
    `"voxels"`, `"pose"`, `"readings"`, `"inventory"`, `"entities"`, `"target"`, and with `pixels`
    an `"image"`.

    ## Rewards
    By `task`: for reducing the distance, for each collected item, for each correct block or for
    staying healthy; -1 for death.

    ## Starting State
    A new practice world generated from the seed; on other backends, the player's current
    position, after a respawn if the player is dead.

    ## Episode End
    `"arrived"`, `"collected"`, `"built"` or `"death"`; truncated with `"time_limit"` or
    `"target_lost"`.

    ## Arguments
    `backend`, `task`, `actions`, `control` and more: docs/guides/minecraft.md lists them.

    ## Version History
    - v0: first release.

    Attributes:
        link: The connection to the backend.
        task: The task of this episode.
        realtime: Whether the game keeps running between steps.
        idle_action: The action that sends no input.
    """

    metadata = {**RestorableEnv.metadata, "render_fps": 20, "playgym_policies": "minecraft"}  # noqa: RUF012
    target_errors = (TargetLostError, OpError)
    reading_names = ("health", "food")

    # Per-episode state. `_controller` also has some: the player's state and the held input.
    task: Task
    _start_position: tuple[float, float, float]
    _last_tick: int
    _elapsed_ticks: int
    _last_action: list[int]
    _last_observation: Observation
    _job: Job | None = None
    _scheduled_job: Job | None = None

    def __init__(
        self, backend: str = "forge", *, render_mode: str | None = None, **arguments: Any
    ) -> None:
        self._config = config = MinecraftConfig.from_arguments({"backend": backend, **arguments})
        self._uses_key_actions = config.actions == "keys"
        self._ticks_per_step = config.ticks or (1 if self._uses_key_actions else 20)
        super().__init__(
            "minecraft", render_mode=render_mode, steps_per_second=20 / self._ticks_per_step
        )
        self._action_sizes = (
            KEY_ACTION_SIZES if self._uses_key_actions else get_skill_action_sizes(config.items)
        )
        self.action_space = spaces.MultiDiscrete(np.array(self._action_sizes))
        self.idle_action = np.zeros(len(self._action_sizes), np.int64)
        self.observation_space = build_observation_space(config.radius, config.pixels)
        self._voxel_count = int(np.prod(np.array(config.radius) * 2 + 1))

        self.link, self._configured_task = config.create_connection(), config.create_task()
        self.task = self._configured_task
        self._practice_connection = self.link if isinstance(self.link, PracticeConnection) else None
        self.realtime = self._practice_connection is None
        self._ownership.is_fork_safe = not self.realtime
        gate = Gate(config.control)
        needs_gate = self.realtime or config.control == "dry-run"
        self._controller = PlayerController(
            self.link, gate if needs_gate else None, config.radius, config.allow_commands
        )
        self._frame: Pixels | None = None

    def _start_episode(self, options: Mapping[str, Any]) -> ResetResult:
        controller, self.task = self._controller, self._configured_task
        self._stop_job("the episode was reset")
        self._job = self._scheduled_job = None
        if self._practice_connection:
            self._practice_connection.reset_world(int(self.np_random.integers(2**31)))
            self.task.prepare_world(self._practice_connection.world)
            for item, count in self._config.inventory.items():
                self._practice_connection.world.give(item, count)
        controller.connect()
        if self._config.pixels and "voxels" not in self.link.ops:
            require_op(self.link, "frame")
        self._enter_world()
        self.task.start_episode(controller, self.np_random)
        self._start_position, self._last_tick = controller.state.position, controller.state.tick
        self._elapsed_ticks, self._last_action = 0, []
        return self._build_observation(), self._build_info()

    def _create_reset_error(self, cause: PlaygymError) -> ResetError:
        return ResetError(f"{self.link.name}: {cause.message}", hint=cause.hint)

    def _enter_world(self) -> None:
        controller, world = self._controller, self._config.world
        if not self._is_in_world():
            if world is None:
                raise ResetError(
                    f"{self.link.name}: no world is open", hint="Open one, or pass world=NAME."
                )
            controller.call_op("open_world", world=world)
            deadline = time.monotonic() + _WORLD_LOAD_TIMEOUT_S
            while not self._is_in_world():
                if time.monotonic() > deadline:
                    raise ResetError(
                        f"{self.link.name}: world {world!r} did not load within "
                        f"{_WORLD_LOAD_TIMEOUT_S} s",
                        hint="Check the game window.",
                    )
                time.sleep(0.25)
        if controller.state.health <= 0 and not controller.rejection_reason:
            if "respawn" not in self.link.ops:
                raise ResetError(
                    f"{self.link.name}: the player is dead", hint="Respawn in the game."
                )
            controller.call_op("respawn")
            controller.reset_state()

    def _is_in_world(self) -> bool:
        try:
            self._controller.reset_state()
        except OpError as error:
            if error.reason != "not-in-world":
                raise
            return False
        return True

    def _decode_action(self, action: Any) -> list[int]:
        array = np.asarray(action)
        is_integer_vector = array.shape == (len(self._action_sizes),) and array.dtype.kind in "iu"
        choices: list[int] = array.tolist()
        if not (
            is_integer_vector
            and all(0 <= n < size for n, size in zip(choices, self._action_sizes, strict=True))
        ):
            raise UsageError(f"action must be in {self.action_space}, got {action!r}.")
        if self._uses_key_actions and any(choices) and not self._controller.has_key_control:
            raise UnsupportedError(
                f"{self.link.name} has no key-level control",
                hint='Use actions="skills" or a goal, or playgym\'s own bridge.',
            )
        return choices

    def _run_step(self, action: list[int], /) -> StepResult:
        """Advance `ticks` ticks with the action's keys held, or with a job running."""
        self._apply_action(action)
        state = self._controller.state
        self._elapsed_ticks += 0 if state.is_paused else state.tick - self._last_tick
        self._last_tick = state.tick
        reward, is_solved = self.task.compute_reward(self._controller)
        end = ""
        if state.health <= 0:
            reward, end = reward - 1, "death"
        elif is_solved and not (self.task.waits_for_job and self._has_active_job):
            end = self.task.success_end
        elif self._elapsed_ticks >= (self._config.max_ticks or self.task.max_ticks):
            end = "time_limit"
        if end:
            self._stop_job(f"the episode ended: {end}")
        truncated = end == "time_limit"
        observation, info = self._build_observation(), self._build_info(end)
        return observation, float(reward), bool(end) and not truncated, truncated, info

    def _build_lost_result(self, end: str, error: str) -> ResetResult:
        observation = {name: array.copy() for name, array in self._last_observation.items()}
        return observation, self._build_info(end, error)

    @property
    def _has_active_job(self) -> bool:
        return self._job is not None and not self._job.report.outcome

    def _apply_action(self, action: list[int]) -> None:
        controller, job, self._scheduled_job = self._controller, self._scheduled_job, None
        if self._uses_key_actions and any(action):
            job = None
        elif action[0]:
            job = self._job
            if not (self._has_active_job and action == self._last_action):
                job = Job(
                    controller, decode_skill_action(action, controller.state, self._config.items)
                )
        if self._has_active_job and job is not self._job:
            controller.release_inputs()
        self._job, self._last_action = job, action
        if job is None or job.report.outcome:
            has_key_input = self._uses_key_actions and any(action)
            controller.advance_ticks(
                decode_key_action(action, controller.state) if has_key_input else None,
                self._ticks_per_step,
            )
            return
        for _ in range(self._ticks_per_step):
            controller.advance_ticks(job.get_next_control())
            if job.report.outcome or controller.state.health <= 0:
                break

    def create_job(self, skill: Skill | None) -> Job:
        """Return a job for `schedule_job` that runs `skill`, or the task's solver if it is None.

        A skill replaces the task with free play for this episode, unless `task` was specified.
        """
        self._require_running()
        if skill and self._config.task is None:
            self.task = Task()
        return Job(self._controller, skill or self.task.create_solver())

    def schedule_job(self, job: Job) -> None:
        """Run `job` in the next step, if that action is idle. Call this before every such step."""
        self._scheduled_job, self._is_replayable = job, False

    def _get_hashed_arrays(self) -> Sequence[NDArray[Any]]:
        world = cast(PracticeConnection, self.link).world
        observation = build_observation(
            self._controller.state, self._start_position, self.task.target, self._voxel_count
        )
        return [*observation.values(), np.array([world.time, *world.player.position])]

    def _take_snapshots(self) -> Sequence[Snapshot]:
        if self._has_active_job and any(self._last_action):
            return ()  # a skill action is in progress, and its generator cannot be copied
        link = cast(PracticeConnection, self.link)
        owners = (link, link.world, self._controller, self.task)
        attributes = [(self, _EPISODE_ATTRIBUTES), *((owner, None) for owner in owners)]
        return [ObjectSnapshot(attributes, filter(None, [self._job, self._scheduled_job]))]

    def _build_restored_result(self) -> ResetResult:
        controller = self._controller
        pending = controller.sent_inputs, controller.chat_messages
        result = self._build_observation(), self._build_info()
        controller.sent_inputs, controller.chat_messages = pending  # the next step reports them
        return result

    def _release_input(self) -> None:
        self._controller.release_inputs()

    def _stop_job(self, reason: str) -> None:
        if self._job:
            self._job.cancel(reason)
        self.release()

    def drive(self, controls: Controls) -> None:
        """Send manual key input for the duration of one step, unscored."""
        self._require_running()
        self._is_replayable = False
        self._controller.advance_ticks(
            decode_user_input(controls.held, self._controller.state), self._ticks_per_step
        )
        self._last_tick = self._controller.state.tick

    def say(self, text: str, to: str | None = None) -> None:
        """Send a chat message, privately if `to` names a player, without interrupting the job."""
        self._require_running()
        self._is_replayable = False
        self._controller.send_chat(text, to)

    def call(self, op: str, **arguments: Any) -> Reply:
        """Call one protocol operation through the gate. This also works before `reset`."""
        self._ownership.claim()
        self._is_replayable &= op in READ_OPS
        if not self._controller.is_connected:
            self._controller.connect()
        return self._controller.call_op(op, **arguments)

    def diagnose(self) -> list[Check]:
        """Check the backend's requirements."""
        return self.link.diagnose()

    def _render_image(self, size: tuple[int, int]) -> Pixels:
        return render_image(self._controller, size, self.task.target, use_game_frames=self.realtime)

    def _build_observation(self) -> Observation:
        observation = build_observation(
            self._controller.state, self._start_position, self.task.target, self._voxel_count
        )
        if self._config.pixels:
            observation["image"] = self._render_image(self._config.pixels)
        self._last_observation = observation
        return observation

    def _build_info(self, end: str = "", error: str = "") -> dict[str, Any]:
        controller, state = self._controller, self._controller.state
        (x, y, z), report = state.position, self._job.report if self._job else JobReport()
        readings = {"health": state.health, "food": state.food, "x": x, "y": y, "z": z}
        readings |= {"yaw": state.yaw, "pitch": state.pitch, "progress": self.task.progress}
        info = build_info(
            {k: NAN if v is None or error else float(v) for k, v in readings.items()},
            game_time_s=self._elapsed_ticks * TICK_S,
            overruns=controller.overrun_count,
            sent=controller.sent_inputs,
            held=state.keys,
            gate=controller.rejection_reason or ("screen_open" if controller.blocked_input else ""),
            end=end,
            error=error,
        )
        info |= {
            "inventory": InfoDict(state.inventory),
            "entities": InfoList(state.entities),
            "target": tuple(map(float, target)) if (target := self.task.target) else (NAN,) * 3,
            "chat": InfoList(controller.chat_messages),
            "job": report.message,
            "job_outcome": report.outcome,
        }
        controller.sent_inputs, controller.chat_messages = {}, []
        return info

    def render(self) -> Pixels | None:
        """Return the player's view as RGB: the client's frame, or one rendered from voxels."""
        if self.render_mode and self._is_running and not self._ownership.is_inherited:
            with suppress(*self.target_errors):  # the next step reports it
                self._frame = self._render_image(_FRAME_SIZE)
        return self._frame

    def _close_target(self) -> None:
        try:
            self._stop_job("the env was closed")
        finally:
            self._controller.close()
