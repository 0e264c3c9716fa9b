"""The metadata of a recorded episode."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from playgym.envs.profile.fields import Region, Size
from playgym.replays.env_metadata import STEP_RATE_RANGE


class RecordedProfile(BaseModel):
    """A profile with its secrets redacted. `text` is only compared, never loaded."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    text: str
    size: Size
    image_box: Region


class About(BaseModel):
    """Episode metadata: the data of the `start` event.

    Attributes:
        env: The env id, or the env's class name if it has no spec.
        spec: The `EnvSpec` as a dict, without secrets and consent arguments.
        observation_space: The observation space, serialized by `describe_space`.
        action_space: The action space, serialized by `describe_space`.
        steps_per_s: Steps per second of game time.
        action_names: The names of the discrete actions.
        ranges: The `(low, high)` range of each numeric reading.
        profile: The env's profile, if it has one.
        frames: The `frames` argument of `RecordEpisodes`.
        seed: The seed that `reset` used. For a third-party env, its `seed` argument.
        options: The `options` argument of `reset`. A restored state is stored as a dict.
        playgym_version: The version of playgym.
        game_version: The package versions and program hash of a launched game.
        started: The start time, as a Unix timestamp.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    env: str = "unknown env"
    spec: dict[str, Any] | None = None
    observation_space: Any = None
    action_space: Any = None
    steps_per_s: Annotated[float, Field(ge=STEP_RATE_RANGE[0], le=STEP_RATE_RANGE[1])] = 30.0
    action_names: list[str] = []
    ranges: dict[str, tuple[float, float]] = {}
    profile: RecordedProfile | None = None
    frames: bool | str = False
    seed: int | None = None
    options: Any = None
    playgym_version: str = ""
    game_version: str = ""
    started: float | None = None
