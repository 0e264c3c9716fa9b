"""Measure whether a lockstep game pauses, repeats, depends on its seed and can be restored."""

import time
import zlib
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, cast

import numpy as np

from playgym.devices.private_game import PrivateGame
from playgym.diagnosis import Check
from playgym.envs.profile.env import ProfileEnv
from playgym.envs.window.env import create_private_game
from playgym.errors import PlaygymError, StateError

_STEP_COUNT = 100
_PAUSE_S = 0.5


def _hash_screen(env: ProfileEnv) -> int:
    with env.target.capture_frame() as frame:
        return zlib.crc32(np.ascontiguousarray(frame.to_rgb()).data)


def _play_actions(env: ProfileEnv, actions: Sequence[Any]) -> list[int]:
    """Return a hash of the screen after each action, up to one that loses the game."""
    hashes = []
    for action in actions:
        if env.step(action)[4]["error"]:
            break
        hashes.append(_hash_screen(env))
    return hashes


def _play_episode(env: ProfileEnv, seed: int, actions: Sequence[Any]) -> list[int]:
    env.reset(seed=seed, options={"relaunch": True})
    return _play_actions(env, actions)


def _describe_difference(expected: Sequence[int], actual: Sequence[int]) -> str:
    """Return "from step N", or "" if the lists are equal."""
    pairs = enumerate(zip(expected, [*actual, None], strict=False), 1)
    return next((f"from step {step}" for step, (left, right) in pairs if left != right), "")


def _create_variant(env: ProfileEnv, start_offset: int = 0, **launch_keys: bool) -> ProfileEnv:
    launch = env.profile.launch and env.profile.launch.model_copy(update=launch_keys)
    wait_s = env.profile.reset.wait_s + start_offset / env.profile.step.fps
    reset = env.profile.reset.model_copy(update={"wait_s": wait_s})
    profile = env.profile.model_copy(update={"launch": launch, "reset": reset})
    target = create_private_game(profile, lockstep=True)
    return ProfileEnv(profile, target, frame_size=profile.size, realtime=False, render_mode=None)


def _check_pause(env: ProfileEnv) -> Check:
    env.reset(seed=0)
    before = _hash_screen(env)
    time.sleep(_PAUSE_S)
    if _hash_screen(env) == before:
        return Check("time", "ready", f"the screen did not change in a pause of {_PAUSE_S:g} s")
    return Check("time", "risk", "the screen changes between steps", "Use clock='realtime'.")


def _check_restore(env: ProfileEnv, actions: Sequence[Any]) -> Check:
    middle = len(actions) // 2
    _play_episode(env, 0, actions[:middle])
    state = env.clone_state()
    expected = _play_actions(env, actions[middle:])
    start = time.perf_counter()
    try:
        method = env.restore_state(state)[1]["restore"]
    except StateError as error:
        return Check("states", "risk", error.message, "Do not use saved states with this game.")
    detail = f"restored by {method} in {1000 * (time.perf_counter() - start):.0f} ms"
    if difference := _describe_difference(expected, _play_actions(env, actions[middle:])):
        return Check("states", "risk", f"{detail}, but play then differs {difference}")
    failure = cast(PrivateGame, env.target).snapshot_failure
    return Check(
        "states", "ready", f"{detail}, because {failure}" if method == "replay" else detail
    )


def _check_seeds(env: ProfileEnv, actions: Sequence[Any], expected: list[int]) -> Check:
    with _create_variant(env, seeded=True) as variant:
        difference = _describe_difference(expected, _play_episode(variant, 1, actions))
    is_seeded = bool(env.profile.launch and env.profile.launch.seeded)
    if not difference:
        remedy = "If that always holds, launch.seeded = false makes resets fast." * is_seeded
        return Check("seeds", "ready", f"two seeds gave the same {len(actions)} frames", remedy)
    detail = f"two seeds differ {difference}"
    if is_seeded:
        return Check("seeds", "ready", detail)
    return Check("seeds", "risk", detail, "Remove launch.seeded = false, which hides this variety.")


def _check_fast_paths(env: ProfileEnv, actions: Sequence[Any], expected: list[int]) -> list[Check]:
    launch = env.profile.launch
    if not (launch and (launch.paced or launch.catches_up)):
        return []
    for start_offset in (0, -1, 1):  # loading may take a frame more or less
        with _create_variant(env, start_offset, paced=False, catches_up=False) as variant:
            if not _describe_difference(expected, _play_episode(variant, 0, actions)):
                return [
                    Check("fast paths", "ready", "launch.paced and catches_up changed no frame")
                ]
    detail = "launch.paced or launch.catches_up changes the frames"
    return [Check("fast paths", "risk", detail, "Remove those keys.")]


def check_repeatability(env: ProfileEnv) -> list[Check]:
    """Play the same random actions in several launches of a lockstep game, and compare frames."""
    space = deepcopy(env.action_space)
    space.seed(0)
    actions, checks = [space.sample() for _ in range(_STEP_COUNT)], []
    try:
        checks.append(_check_pause(env))
        expected = _play_episode(env, 0, actions)
        if not (actions := actions[: len(expected)]):
            return [*checks, Check("repeats", "risk", "a random action ended the game at once")]
        if difference := _describe_difference(expected, _play_episode(env, 0, actions)):
            remedy = (
                "Pass {seed} to the game, if it has a seed option. If it seeds itself from its "
                "process id, start launch.command with: unshare --user --map-current-user --pid "
                "--fork"
            )
            checks.append(Check("repeats", "risk", f"two launches differ {difference}", remedy))
        else:
            checks.append(
                Check("repeats", "ready", f"two launches gave {len(actions)} equal frames")
            )
            checks.append(_check_seeds(env, actions, expected))
            checks += _check_fast_paths(env, actions, expected)
        checks.append(_check_restore(env, actions))
    except PlaygymError as error:
        checks.append(Check.from_error("repeats", error, "risk"))
    return checks
