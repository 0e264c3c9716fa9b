"""Training settings and their per-env defaults."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
)

from playgym.agents.episode_runner import Env
from playgym.agents.training.scores import get_default_random_start
from playgym.envs.target_lookup import find_env_target
from playgym.errors import UsageError
from playgym.policies.trained.network_config import HiddenSize, ImageSide, NetworkConfig, StackSize

_SplitList = BeforeValidator(lambda v: v.replace(",", " ").split() if isinstance(v, str) else v)
_NormalizeKeyword = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)

_NETWORK_FIELDS = {"colour", "stack", "last_action", "hidden"}
_ROLLOUT_STEPS, _MINIBATCH_COUNT = 1024, 8

_PositiveInt = Annotated[int, Field(ge=1, le=10**9)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
_NonNegativeFloat = Annotated[float, Field(ge=0)]
_PositiveFloat = Annotated[float, Field(gt=0)]


class _SB3Hyperparameters(BaseModel):
    """Valid ranges. Stable-Baselines3 accepts any value, then fails later or learns nothing."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    learning_rate: _NonNegativeFloat = 0
    gamma: _Fraction = 0
    gae_lambda: _Fraction = 0
    n_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    n_epochs: _PositiveInt = 1
    batch_size: _PositiveInt = 1
    clip_range: _PositiveFloat = 1
    clip_range_vf: _PositiveFloat | None = None
    target_kl: _PositiveFloat | None = None
    ent_coef: float = 0
    vf_coef: _NonNegativeFloat = 0
    max_grad_norm: _PositiveFloat = 1
    normalize_advantage: bool = True
    use_rms_prop: bool = False
    buffer_size: _PositiveInt = 1
    train_freq: _PositiveInt = 1
    learning_starts: Annotated[int, Field(ge=0)] = 0
    gradient_steps: Annotated[int, Field(ge=-1)] = 0
    target_update_interval: _PositiveInt = 1
    tau: _Fraction = 0
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 1
    exploration_initial_eps: _Fraction = 0
    exploration_final_eps: _Fraction = 0


def _validate_sb3_kwargs(values: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return _SB3Hyperparameters.model_validate(values).model_dump(exclude_unset=True)


class Settings(BaseModel):
    """A run's settings. The training guide documents each field."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    algorithm: Annotated[Literal["ppo", "a2c", "dqn", "bc"], _NormalizeKeyword] = "ppo"
    steps: int | None = Field(100_000, ge=0, lt=10**10)
    minutes: float | None = Field(None, gt=1e-6, le=1e7)
    seed: int = Field(0, ge=0, lt=2**32)
    copies: int = Field(8, ge=1, le=4096)
    max_steps: int | None = Field(None, ge=1)
    random_start: int = Field(0, ge=0, le=10_000)
    inputs: Annotated[list[str] | None, _SplitList] = None
    width: ImageSide = 64
    colour: bool = False
    stack: StackSize = 2
    last_action: bool = False
    hidden: HiddenSize = 128
    final_rate: _Fraction = 0.1
    imitate: list[str] = []
    epochs: _PositiveInt | None = None
    eval_every: int = Field(0, ge=0)
    eval_episodes: int = Field(8, ge=1, le=10_000)
    checkpoint_s: float = Field(60, ge=0)
    keep: int = Field(10, ge=1)
    threads: int = Field(1, ge=1, le=256)
    sb3: Annotated[dict[str, JsonValue], AfterValidator(_validate_sb3_kwargs)] = {}

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`. Keys that are not fields become Stable-Baselines3 arguments."""
        sb3_kwargs = {name: value for name, value in values.items() if name not in cls.model_fields}
        try:
            return cls.model_validate({**values, "sb3": {**values.get("sb3", {}), **sb3_kwargs}})
        except ValidationError as error:
            details = error.errors()[0]
            name = details["loc"][details["loc"][0] == "sb3"]
            raise UsageError(
                f"Invalid {name}={reprlib.repr(details['input'])}: {details['msg']}."
            ) from None

    @classmethod
    def from_env(cls, env: Env, overrides: Mapping[str, Any]) -> Self:
        """Return the env's default settings with `overrides` applied."""
        target_defaults = target.training_defaults if (target := find_env_target(env)) else {}
        defaults = {"random_start": get_default_random_start(env), **target_defaults}
        unbounded = {"steps": None} if overrides.get("minutes") else {}
        settings = cls.from_mapping({**defaults, **unbounded, **overrides})
        if settings.algorithm == "bc" and not settings.imitate:
            raise UsageError(
                "algorithm bc requires recordings", hint="Pass their directory as imitate."
            )
        if settings.algorithm == "dqn" and settings.imitate:
            raise UsageError("algorithm dqn does not support imitate", hint="Use ppo, a2c or bc.")
        return settings

    def build_network_config(self, env: Env) -> NetworkConfig:
        """Return the network config for `env`."""
        greedy = self.algorithm == "dqn"
        network_config = NetworkConfig.from_env(
            env,
            self.inputs,
            self.width,
            **self.model_dump(include=_NETWORK_FIELDS),
            temperature=0 if greedy else 1,
            epsilon=0.05 if greedy else 0,
        )
        if greedy and network_config.action_kind != "discrete":
            raise UsageError(f"dqn needs Discrete actions, not {env.action_space}", hint="Use ppo.")
        return network_config

    def resolve_defaults(
        self, network_config: NetworkConfig, num_envs: int, *, realtime: bool, warm_start: bool
    ) -> Self:
        """Return the effective settings, with playgym's Stable-Baselines3 defaults filled in.

        A real-time game is paused for each update, so it gets fewer and larger updates.
        """
        learning_rate = 1e-4 if warm_start or self.imitate else 1e-3
        defaults: dict[str, Any]
        if self.algorithm == "dqn":
            steps_per_env = max((_ROLLOUT_STEPS if realtime else 64) // num_envs, 1)
            defaults = {
                "learning_rate": 5e-4,
                "gamma": 0.97,
                "batch_size": 64,
                "train_freq": steps_per_env,
            }
            defaults |= {
                "gradient_steps": max(steps_per_env * num_envs // 8, 1),
                "buffer_size": 50_000,
            }
            defaults |= {"learning_starts": 1000, "target_update_interval": 500}
        elif self.algorithm == "a2c":
            steps_per_env = max((256 if realtime else 64) // num_envs, 5)
            defaults = {
                "learning_rate": learning_rate,
                "gamma": 0.97,
                "n_steps": steps_per_env,
                "ent_coef": 0.01,
            }
            defaults |= {"gae_lambda": 0.95, "normalize_advantage": True, "use_rms_prop": False}
        else:
            steps_per_env = (
                max(_ROLLOUT_STEPS // num_envs // _MINIBATCH_COUNT, 4) * _MINIBATCH_COUNT
            )
            defaults = {
                "learning_rate": learning_rate,
                "gamma": 0.98,
                "n_steps": steps_per_env,
                "ent_coef": 0.01,
            }
            rollout_size = cast(int, self.sb3.get("n_steps", steps_per_env)) * num_envs
            batch_size = (
                rollout_size // _MINIBATCH_COUNT
                if rollout_size % _MINIBATCH_COUNT == 0 and rollout_size > _MINIBATCH_COUNT
                else rollout_size
            )
            defaults |= {"batch_size": batch_size, "n_epochs": 4}
        network_fields = network_config.model_dump(include=_NETWORK_FIELDS)
        return self.model_copy(
            update={**network_fields, "copies": num_envs, "sb3": defaults | self.sb3}
        )
