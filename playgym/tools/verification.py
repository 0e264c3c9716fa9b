"""Play recordings again in their game, and compare every observation and reward."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from gymnasium.envs.registration import load_env_creator
from gymnasium.utils.env_checker import data_equivalence

from playgym.agents.episode_runner import Env, make_env
from playgym.envs.base import BaseEnv
from playgym.envs.protocols import get_error, is_realtime
from playgym.envs.state import EnvState
from playgym.errors import RecordingError, StateError, UnsupportedError, UsageError
from playgym.redaction import remove_consent
from playgym.replays import Episode
from playgym.version import VERSION

_CODE_ARGUMENTS = ("readings", "rewards", "program")
_GYMNASIUM_WRAPPERS = "gymnasium.wrappers."


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of replaying one episode.

    Attributes:
        path: The episode's file.
        steps: Its step count.
        first_difference: The first step that differs, where 0 is the reset, or None.
        detail: What differs, and any difference in versions.
    """

    path: Path
    steps: int
    first_difference: int | None = None
    detail: str = ""


def _create_env(spec: Mapping[str, Any], env_name: str | None, overrides: Mapping[str, Any]) -> Env:
    """Build the recorded env. Functions and imports that the file names are not run."""
    arguments = remove_consent(dict(spec.get("kwargs") or {}))
    for name in _CODE_ARGUMENTS:
        if arguments.get(name) and name not in overrides:
            raise UsageError(
                f"The recording names code in its argument {name}",
                hint=f"If you trust it, pass it again with --set {name}=VALUE.",
            )
    if not env_name and (":" in (env_name := str(spec.get("id"))) or "-v" not in env_name):
        raise UsageError("The recording does not name a registered env", hint="Pass --env.")
    if spec.get("max_episode_steps"):
        arguments["max_episode_steps"] = spec["max_episode_steps"]
    env = make_env(env_name, **{**arguments, "render_mode": None, **overrides})
    if is_realtime(env.unwrapped):
        raise UnsupportedError(f"{env.unwrapped} runs in real time, so it cannot repeat an episode")
    for wrapper in spec.get("additional_wrappers") or ():
        entry_point, wrapper_arguments = str(wrapper["entry_point"]), wrapper["kwargs"]
        is_plain = entry_point.startswith(_GYMNASIUM_WRAPPERS) and wrapper_arguments is not None
        if is_plain and wrapper["name"] not in ("Autoreset", "RecordVideo", "HumanRendering"):
            env = cast(Env, load_env_creator(entry_point)(env=env, **wrapper_arguments))
    return env


def _find_difference(env: Env, episode: Episode) -> tuple[int, str] | None:
    options = episode.about.options
    if isinstance(options, dict) and "state" in options and isinstance(env.unwrapped, BaseEnv):
        options = {**options, "state": options["state"] and EnvState.from_dict(options["state"])}
    for step, expected in episode.steps_seen():
        try:
            if step.number:
                observation, reward, _, _, info = env.step(step.action)
            else:
                (observation, info), reward = env.reset(seed=episode.seed, options=options), 0.0
        except StateError as error:
            return step.number, error.message
        if error_message := get_error(info):
            return step.number, error_message
        if not data_equivalence(observation, expected, exact=True):
            return step.number, "the observation differs"
        if float(reward) != step.reward:
            return step.number, f"the reward is {float(reward):g} instead of {step.reward:g}"
    return None


def _verify_episode(env: Env, episode: Episode) -> Verification:
    if episode.damage:
        row = episode.damage[0].rows.start
        return Verification(episode.path, len(episode), row, f"damaged: {episode.damage[0]}")
    if episode.seed is None:
        return Verification(episode.path, len(episode), 0, "it stores no seed")
    if (difference := _find_difference(env, episode)) is None:
        return Verification(episode.path, len(episode))
    step_number, detail = difference
    about, game = episode.about, env.unwrapped
    if about.playgym_version != VERSION:
        detail += f"; it was recorded with playgym {about.playgym_version or '0.3.0 or earlier'}"
    if about.game_version and isinstance(game, BaseEnv):
        game.reset(seed=0)
        if about.game_version != game.get_game_version():
            detail += f"; it was recorded with another game version, {about.game_version}"
    return Verification(episode.path, len(episode), step_number, detail)


def verify_episodes(
    episodes: Sequence[Episode], env_name: str | None = None, **arguments: Any
) -> Iterator[Verification]:
    """Replay each episode. `env_name` and `arguments` override those that it stores."""
    with ExitStack() as stack:
        env, env_spec = None, None
        for episode in episodes:
            spec = episode.about.spec or {}
            if env is None or not data_equivalence(spec, env_spec):
                stack.close()
                try:
                    env, env_spec = (
                        stack.enter_context(_create_env(spec, env_name, arguments)),
                        spec,
                    )
                except (KeyError, TypeError, AttributeError, ImportError) as error:
                    raise RecordingError(
                        f"{episode.path}: cannot rebuild its env: {error}"
                    ) from None
            yield _verify_episode(env, episode)
