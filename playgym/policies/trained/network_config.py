"""The network's input and output specification, and observation preprocessing."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium import Env, spaces
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from playgym.envs.protocols import HasSpaces, get_names
from playgym.errors import UsageError, format_unknown_name
from playgym.policies.trained.images import count_planes, extract_planes, get_image_size
from playgym.policies.trained.step_rate import get_step_hz

NetworkInputs = dict[str, NDArray[Any]]
ActionKind = Literal["discrete", "multi_discrete", "multi_binary", "box"]
ImageSide = Annotated[int, Field(ge=24, le=512)]
StackSize = Annotated[int, Field(ge=1, le=8)]
HiddenSize = Annotated[int, Field(ge=1, le=4096)]

_DEFAULT_KEY = "observation"  # the key of an observation that is not a Dict
_MIN_SIDE, _MAX_SIDE = 24, 512


def _get_subspaces(space: spaces.Space[Any]) -> Mapping[str, spaces.Space[Any]]:
    return space.spaces if isinstance(space, spaces.Dict) else {_DEFAULT_KEY: space}


def _get_flat_size(space: spaces.Space[Any] | None) -> int:
    usable = space is not None and space.is_np_flattenable and not isinstance(space, spaces.Text)
    return spaces.flatdim(space) if space is not None and usable else 0


def get_action_layout(space: spaces.Space[Any]) -> tuple[ActionKind, tuple[int, ...]]:
    """Return the kind of an action space, and the output count of each of its components."""
    match space:
        case spaces.Discrete() if not space.start:
            return "discrete", (int(space.n),)
        case spaces.MultiDiscrete(shape=(_,)) if not space.start.any():
            return "multi_discrete", tuple(space.nvec.tolist())
        case spaces.MultiBinary(shape=(count,)):
            return "multi_binary", (1,) * count
        case spaces.Box(shape=(count,)) if space.is_bounded():
            return "box", (1,) * count
    raise UsageError(
        f"Unsupported action space {space}.", hint="Make it flat, bounded and counted from 0."
    )


def _get_unwrapped_names(env: HasSpaces, attribute: str) -> tuple[str, ...]:
    return get_names(env.unwrapped if isinstance(env, Env) else env, attribute)


class NetworkConfig(BaseModel):
    """The stored configuration of a network. docs/guides/training.md describes the fields."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    picture: str | None
    picture_size: tuple[ImageSide, ImageSide] | None
    colour: bool
    numbers: dict[str, PositiveInt]
    stack: StackSize
    last_action: bool
    hidden: HiddenSize
    action_kind: ActionKind
    action_sizes: tuple[PositiveInt, ...]
    action_names: tuple[str, ...]
    reading_names: tuple[str, ...]
    temperature: float = Field(ge=0, le=1000)
    epsilon: float = Field(ge=0, le=1)
    plane_counts: dict[str, Annotated[int, Field(ge=1, le=4096)]] = {}
    step_hz: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if bool(self.picture) != bool(self.picture_size) or not self.input_shapes:
            raise ValueError(
                "picture and picture_size must be set together, and an input is required"
            )
        return self

    @classmethod
    def from_env(
        cls, env: gym.Env[Any, Any], inputs: Sequence[str] | None, image_side: int, **fields: Any
    ) -> Self:
        """Return the config for the observation keys `inputs`, or for all flattenable ones."""
        components = {
            name: s
            for name, s in _get_subspaces(env.observation_space).items()
            if _get_flat_size(s)
        }
        for name in set(inputs or ()) - components.keys():
            raise UsageError(format_unknown_name("input", name, components))
        if not (names := list(inputs or components)):
            raise UsageError(
                f"{env.observation_space} has no numeric input.", hint="Wrap the env to add one."
            )
        counts = {name: count_planes(components[name], colour=fields["colour"]) for name in names}
        plane_counts = {name: count for name, count in counts.items() if count}
        image_key, size = next(iter(plane_counts), None), None
        if image_key:
            rows, columns = get_image_size(components[image_key].shape or ())
            scale = image_side / max(rows, columns)
            size = [min(max(round(n * scale), _MIN_SIDE), _MAX_SIDE) for n in (columns, rows)]
        kind, sizes = get_action_layout(env.action_space)
        return cls.model_validate(
            {
                "picture": image_key,
                "picture_size": size,
                "numbers": {
                    name: _get_flat_size(components[name]) for name in names if not counts[name]
                },
                "plane_counts": plane_counts,
                "step_hz": get_step_hz(env),
                "action_kind": kind,
                "action_sizes": sizes,
                "action_names": _get_unwrapped_names(env, "action_names"),
                "reading_names": _get_unwrapped_names(env, "reading_names")
                if "readings" in names
                else (),
                **fields,
            }
        )

    def check_compatibility(self, env: HasSpaces, error_prefix: str) -> None:
        """Raise `UsageError` unless the env's spaces, action names and reading names match."""
        components = _get_subspaces(env.observation_space)
        pairs: dict[str, tuple[object, object]] = {
            "actions": ((self.action_kind, self.action_sizes), get_action_layout(env.action_space)),
            **{
                f"the length of {k!r}": (n, _get_flat_size(components.get(k)))
                for k, n in self.numbers.items()
            },
        }
        for name, count in self.image_plane_counts.items():
            actual_count = count_planes(components.get(name), colour=self.colour)
            pairs[f"the plane count of the picture {name!r}"] = count, actual_count
        stored_names = {"action_names": self.action_names, "reading_names": self.reading_names}
        for attribute, names in stored_names.items():
            if names and (env_names := _get_unwrapped_names(env, attribute)):
                pairs[attribute] = names, env_names
        for label, (expected, actual) in pairs.items():
            if expected != actual:
                raise UsageError(
                    f"{error_prefix} with {label} {expected}, but here that is {actual}.",
                    hint="Use the same env with the same arguments.",
                )

    @property
    def image_plane_counts(self) -> dict[str, int]:
        """The plane count of each image input. A file without `plane_counts` has one RGB image."""
        if not self.picture:
            return {}
        return self.plane_counts or {self.picture: 3 if self.colour else 1}

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the network's inputs: "picture" (uint8) and "numbers" (float32)."""
        shapes: dict[str, tuple[int, ...]] = {}
        if self.picture_size:
            shapes["picture"] = (
                self.stack * sum(self.image_plane_counts.values()),
                *self.picture_size[::-1],
            )
        if count := sum(self.numbers.values()) + self.last_action * sum(self.action_sizes):
            shapes["numbers"] = (self.stack * count,)
        return shapes

    @property
    def input_space(self) -> spaces.Dict:
        """The inputs as a space."""
        components: dict[str, spaces.Space[Any]] = {
            name: spaces.Box(0, 255, shape, np.uint8)
            if name == "picture"
            else spaces.Box(-np.inf, np.inf, shape, np.float32)
            for name, shape in self.input_shapes.items()
        }
        return spaces.Dict(components)


class ObservationPreprocessor:
    """Converts one env's consecutive observations to frame-stacked network inputs."""

    def __init__(self, config: NetworkConfig, env: HasSpaces) -> None:
        self._config, self._action_space = config, env.action_space
        self._subspaces = _get_subspaces(env.observation_space)
        self._zero_action = np.zeros(sum(config.action_sizes), np.float32)
        self._frame_stack: deque[NetworkInputs] = deque(maxlen=config.stack)

    def __call__(self, observation: Any, action: Any) -> NetworkInputs:
        """Return the inputs for `observation`. `action` preceded it, or is None after a reset."""
        config, inputs = self._config, {}
        components = (
            observation if isinstance(observation, Mapping) else {_DEFAULT_KEY: observation}
        )
        if size := config.picture_size:
            images = (
                extract_planes(components[n], size, colour=config.colour)
                for n in config.image_plane_counts
            )
            inputs["picture"] = np.array([plane for planes in images for plane in planes])
        numbers: list[Any] = [
            spaces.flatten(self._subspaces[n], components[n]) for n in config.numbers
        ]
        if config.last_action:
            is_reset = action is None
            numbers.append(
                self._zero_action if is_reset else spaces.flatten(self._action_space, action)
            )
        if numbers:  # arcsinh is linear near 0 and logarithmic for large magnitudes
            inputs["numbers"] = np.arcsinh(np.concatenate(numbers, dtype=np.float32))
        self._frame_stack.extend([inputs] * (config.stack if action is None else 1))
        return {
            name: np.concatenate([frame[name] for frame in self._frame_stack]) for name in inputs
        }


def stack_inputs(inputs: Sequence[NetworkInputs]) -> NetworkInputs:
    """Stack `inputs` along a new batch axis."""
    return {name: np.array([sample[name] for sample in inputs]) for name in inputs[0]}
