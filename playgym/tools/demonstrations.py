"""Record human demonstrations as episodes in an environment's action space."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from playgym.agents.episode_runner import Env, EpisodeResult, find_desktop_target, play
from playgym.devices.rate_limiter import RateLimiter
from playgym.devices.viewer import Viewer
from playgym.envs.desktop_target import DesktopTarget
from playgym.envs.profile import Profile
from playgym.envs.profile.actions import compute_pointer_grid, encode_action, find_nearest_cell
from playgym.envs.profile.env import ProfileEnv
from playgym.errors import UsageError
from playgym.policies.base import FunctionPolicy, Outcome, Policy

Point = tuple[float, float]

_POLL_INTERVAL_S = 0.01


class ActionMatcher:
    """Maps the user's keyboard and mouse input to the nearest action.

    Attributes:
        key_names: The keys and buttons that the profile's actions use.
        idle_action: The action for no input.
        has_relative_motion: Whether any action uses relative mouse motion.
    """

    def __init__(self, profile: Profile) -> None:
        self._mouse = profile.mouse
        self._actions = list(profile.actions.values())
        self._action_keys = [frozenset(action.hold + action.tap) for action in self._actions]
        self._action_points = [
            action.point and profile.to_pixel(action.point) for action in self._actions
        ]
        self.key_names = frozenset().union(*self._action_keys)
        self.has_relative_motion = any(action.move for action in self._actions) or (
            self._mouse is not None and self._mouse.mode == "relative"
        )
        if not any(not (action.hold or action.tap or action.axes) for action in self._actions):
            raise UsageError(
                "The profile has no action without input", hint=f"Add noop = [] to {profile.path}."
            )
        self._pointer_choices = (
            compute_pointer_grid(self._mouse, profile.size) if self._mouse else []
        )
        idle_index = np.ravel(self.find_nearest_action(frozenset(), (0, 0), (0, 0)))[0]
        self.idle_action = encode_action(profile, list(profile.actions)[idle_index])

    def find_nearest_action(self, keys: frozenset[str], pointer: Point, motion: Point) -> Any:
        """Return the action whose keys are the largest subset of `keys`; the mouse breaks ties."""

        def compute_mismatch(index: int) -> tuple[int, bool, float, float]:
            action, point = self._actions[index], self._action_points[index]
            distances = (
                math.dist(action.move or (0, 0), motion),
                math.dist(point or pointer, pointer),
            )
            return -len(self._action_keys[index]), bool(action.axes), *distances

        index = min(
            (i for i, action_keys in enumerate(self._action_keys) if action_keys <= keys),
            key=compute_mismatch,
        )
        if self._mouse is None:
            return index
        mouse_position = pointer if self._mouse.mode == "absolute" else motion
        return np.array([index, *find_nearest_cell(self._pointer_choices, mouse_position)])


class _HumanPolicy(Policy):
    """Reads the user's input from the viewer. The game receives exactly the recorded action."""

    def __init__(self, env: Env, profile: Profile, matcher: ActionMatcher, viewer: Viewer) -> None:
        self._env, self._profile, self._matcher, self._viewer = env, profile, matcher, viewer
        self._rate_limiter = RateLimiter(profile.step.fps)
        self._pressed_keys: frozenset[str] = frozenset()
        self._has_started = False

    def reset(self, seed: int | None = None) -> None:
        self._has_started = False

    def inform(self, observation: Any, info: Any) -> None:
        viewer, frame = self._viewer, np.asarray(self._env.render())
        viewer.show_frame(frame)
        self._rate_limiter.wait_frames(self._profile.step.frames)
        while True:  # block until the first key press, and while the viewer has no focus
            viewer.poll_events()
            self._pressed_keys = viewer.read_keys()
            self._has_started |= bool(self._pressed_keys) or not self._matcher.key_names
            if viewer.is_closed or info["end"] or (viewer.has_focus and self._has_started):
                break
            time.sleep(_POLL_INTERVAL_S)
            viewer.show_frame(frame)
            viewer.read_mouse_motion()
            self._rate_limiter.reset()
        if viewer.is_closed:
            self.outcome = Outcome.ABORTED

    def __call__(self, observation: Any) -> Any:
        (x, y), (width, height) = self._viewer.pointer_position, self._profile.size
        return self._matcher.find_nearest_action(
            self._pressed_keys, (x * width, y * height), self._viewer.read_mouse_motion()
        )


class _HumanInputWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Observes the user's input to the game window, and reports it in `info["action_taken"]`."""

    def __init__(self, env: Env, target: DesktopTarget, matcher: ActionMatcher) -> None:
        super().__init__(env)
        self._target, self._matcher = target, matcher
        self._pointer: Point = (0, 0)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.env.reset(**arguments)
        self._target.read_user_keys(self._matcher.key_names)  # discard earlier taps
        while not self._target.read_user_keys(self._matcher.key_names):
            if self.env.step(self._matcher.idle_action)[4]["error"]:
                break  # the next reset reports the error
        observation, info = self.env.reset(**arguments)
        self._pointer = self._target.read_user_pointer() or self._pointer
        return observation, info | {"gate": ""}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        keys, previous_pointer = self._target.read_user_keys(self._matcher.key_names), self._pointer
        x, y = self._pointer = self._target.read_user_pointer() or previous_pointer
        matched_action = self._matcher.find_nearest_action(
            keys, (x, y), (x - previous_pointer[0], y - previous_pointer[1])
        )
        info |= {"action_taken": matched_action, "gate": "", "sent": " ".join(sorted(keys))}
        if not (terminated or truncated or self._target.has_focus):
            truncated, info["end"] = True, "focus_lost"
        return observation, reward, terminated, truncated, info


def record_demonstrations(
    env: Env, wrap_with_recorder: Callable[[Env], Env], *, seed: int = 0
) -> Generator[EpisodeResult, None, None]:
    """Yield each episode that the user plays, until the viewer or the game is closed.

    Args:
        env: An env made from a profile: with `control="dry-run"` for a game on the desktop, else
            with `render_mode="rgb_array"`, to be shown in a viewer window.
        wrap_with_recorder: Wraps an env in the recorder.
        seed: The first episode's seed.
    """
    base_env = env.unwrapped
    if not isinstance(base_env, ProfileEnv):
        raise UsageError(f"{base_env} has no keys to record", hint="Pass a profile, arena or icey.")
    matcher = ActionMatcher(base_env.profile)
    viewer = None
    if desktop_target := find_desktop_target(env):
        env = wrap_with_recorder(_HumanInputWrapper(env, desktop_target, matcher))
        policy: Policy = FunctionPolicy(lambda _: matcher.idle_action)
    else:
        title = f"playgym record: {base_env.profile.path.stem}"
        viewer = Viewer(title, matcher.key_names, grab_mouse=matcher.has_relative_motion)
        env, policy = wrap_with_recorder(env), _HumanPolicy(env, base_env.profile, matcher, viewer)
    with closing(viewer or env), env:
        while True:
            yield (result := play(env, policy, seed=seed))
            if result.end == Outcome.ABORTED or result.error:
                return
            seed += 1
