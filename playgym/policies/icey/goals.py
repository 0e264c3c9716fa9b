"""The goals of ICEY and Arena."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, cast

import gymnasium as gym
from pydantic import BeforeValidator, Field

from playgym.envs.icey.base import TAP_SPACING_S, BrawlerEnv
from playgym.envs.profile import Profile
from playgym.envs.profile.fields import normalize_keyword
from playgym.envs.protocols import get_profile
from playgym.errors import UsageError
from playgym.policies.base import Decision, NumericReadings, Outcome, Policy
from playgym.policies.goals import Goal
from playgym.policies.icey.combat import Focus, Style
from playgym.policies.icey.navigation import Preset
from playgym.policies.icey.reflex_policy import IceyReflex, ScheduledReflex
from playgym.vision.frame import Pixels

_CaseInsensitive = BeforeValidator(normalize_keyword)
_SECONDS_DESCRIPTION = "How long to play, in seconds of game time."


def get_combo_timing(env: gym.Env[Any, Any]) -> tuple[Profile, float]:
    """Return the env's profile, and the interval in seconds between a combo's presses."""
    if not isinstance(profile := get_profile(env.unwrapped), Profile):
        raise UsageError(
            f"{env.unwrapped} has no profile.", hint="Use playgym/Icey-v0 or playgym/Arena-v0."
        )
    unwrapped_env = env.unwrapped
    return profile, unwrapped_env.tap_spacing_s if isinstance(
        unwrapped_env, BrawlerEnv
    ) else TAP_SPACING_S


def reflex(env: gym.Env[Any, Any]) -> IceyReflex:
    """Return the policy that advances with no time limit, until the episode ends or it is stuck."""
    return IceyReflex(*get_combo_timing(env))


class _PresetGoal(Goal):
    seconds: float = Field(30, ge=1, le=60, description=_SECONDS_DESCRIPTION)
    until: Annotated[Literal["time", "safe"], _CaseInsensitive] = Field(
        "time", description="'safe' ends the run early, once a fight has been seen and is over."
    )
    focus: Annotated[Focus, _CaseInsensitive] = Field(
        "auto", description="The side to attack and walk toward. 'auto' follows the game's arrows."
    )
    style: Annotated[Style, _CaseInsensitive] = Field(
        "auto", description="How boldly to fight. 'auto' goes by HP and shield. None retreats."
    )

    def create_policy(self, env: gym.Env[Any, Any]) -> IceyReflex:
        """Return the reflex, configured for this goal."""
        policy = reflex(env)
        self._configure_policy(policy)
        policy.duration_s, policy.until_safe = self.seconds, self.until == "safe"
        return policy

    def steer(self, running: Policy) -> bool:
        """Update the preset, focus and style, and the limits that this goal sets explicitly."""
        if not isinstance(running, IceyReflex) or running.outcome:
            return False
        self._configure_policy(running)
        if "seconds" in self.model_fields_set:
            running.duration_s = running.elapsed_s + self.seconds
        if "until" in self.model_fields_set:
            running.until_safe = self.until == "safe"
        return True

    def _configure_policy(self, policy: IceyReflex) -> None:
        policy.preset = cast(Preset, self.get_name())
        policy.focus, policy.style = self.focus, self.style


class Advance(_PresetGoal):
    """Head right, or where the guide arrow points, and fight whatever bars the way.

    It takes execute prompts, skips subtitles, breaks chests and opens doors that show a prompt. It
    stops, as partial, when stuck, on an unknown screen, or at a question of the narrator's.
    """


class Explore(_PresetGoal):
    """Like advance, but take longer strides, jump more and turn round now and then."""


class Fight(_PresetGoal):
    """Fight here, and do not walk on when the enemies are gone."""

    is_standby = True

    seconds: float = Field(30, ge=1, le=120, description=_SECONDS_DESCRIPTION)


class Sequence(Goal):
    """Press exactly these keys, whatever the screen shows.

    In a menu that you do not know, use only `back`: `confirm` may spend money or quit the game.
    """

    items: str | list[str] = Field(
        description=(
            "Up to 12 items, with commas between. Each is a combo; an action's name, such as "
            "confirm, back, overload, yes or no; move:DIRECTION:MS, dash:DIRECTION:MS or "
            "chase:DIRECTION:MS, with left, right, up or down; menu:resume; or wait:MS. "
            "A combo's letters are j light, i heavy, l execute, u wave, o dash, k jump, "
            "w s a d directions, 8 and 9 specials; w+j holds w for the j, | joins phases, and a "
            "last _ is a long press. Example: move:right:400,jjiii,k|jjj|o"
        )
    )

    def create_policy(self, env: gym.Env[Any, Any]) -> Policy:
        """Return a policy that plays the items once."""
        return _SequencePolicy(self.items, *get_combo_timing(env))


class _SequencePolicy(ScheduledReflex):
    def __init__(self, items: str | list[str], profile: Profile, tap_spacing_s: float) -> None:
        self._items = items
        super().__init__(profile, tap_spacing_s)

    def reset(self, seed: int | None = None) -> None:
        super().reset()
        actions, self._skipped = self._parser.parse_sequence(self._items)
        if not actions:
            raise UsageError(f"No item can be played: {'; '.join(self._skipped)}.")
        self._scheduler.start(actions)
        self._refusal_code = ""

    def decide(self, image: Pixels, readings: NumericReadings) -> Decision:
        return self._get_next_action(), "the sequence says so"

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        super().inform(observation, info)
        if self.elapsed_s:
            self._refusal_code = info["gate"] or self._refusal_code
        if self._scheduler.is_busy(self.elapsed_s):
            return
        if self._refusal_code:
            self._set_outcome(Outcome.ABORTED, f"input was refused: {self._refusal_code}")
        elif self._skipped:
            self._set_outcome(Outcome.PARTIAL, f"skipped {'; '.join(self._skipped)}")
        else:
            self._set_outcome(Outcome.COMPLETED, "every item was played")

    def account(self) -> str:
        return self.outcome_reason


GOALS = (Advance, Fight, Explore, Sequence)
