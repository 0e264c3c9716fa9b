"""Serialize Gymnasium's standard spaces."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from playgym.replays.limits import MAX_ROW_BYTES, SizeLimitError, check_size

_MAX_DIMENSIONS = 64  # NumPy's limit
_CHARACTER_BYTES = 100  # `Text` keeps its charset in a set, a tuple and a dict
_SUBSPACE_KEYS = ("space", "node_space", "edge_space")

_SPACE_TYPES: dict[str, type[spaces.Space[Any]]] = {
    kind.__name__: kind
    for kind in (
        *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text),
        *(spaces.Dict, spaces.Tuple, spaces.OneOf, spaces.Sequence, spaces.Graph),
    )
}


def _compress_bound(values: NDArray[Any]) -> Any:
    return values.flat[0] if values.size and (values == values.flat[0]).all() else values


def describe_space(space: spaces.Space[Any] | None) -> dict[str, Any] | None:
    """Return a space's kind and its constructor's arguments, or None for a custom space."""
    arguments: dict[str, Any]
    match space:
        case spaces.Box():
            arguments = {"low": _compress_bound(space.low), "high": _compress_bound(space.high)}
            arguments |= {"shape": space.shape, "dtype": str(space.dtype)}
        case spaces.Discrete():
            arguments = {"n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            arguments = {"nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            arguments = {"n": space.n}
        case spaces.Text():
            arguments = {"min_length": space.min_length, "max_length": space.max_length}
            arguments["charset"] = "".join(space.character_list)
        case spaces.Dict():
            arguments = {
                "spaces": [(key, describe_space(subspace)) for key, subspace in space.items()]
            }
        case spaces.Tuple() | spaces.OneOf():
            arguments = {"spaces": [describe_space(subspace) for subspace in space.spaces]}
        case spaces.Sequence():
            arguments = {"space": describe_space(space.feature_space), "stack": space.stack}
        case spaces.Graph():
            arguments = {n: describe_space(getattr(space, n)) for n in ("node_space", "edge_space")}
        case _:
            return None
    return {
        "kind": next(n for n, kind in _SPACE_TYPES.items() if isinstance(space, kind)),
        **arguments,
    }


def _estimate_space_size(description: Any) -> int:
    if description is None:
        return 0
    kind = description["kind"]
    if kind == "Text":
        return len(description["charset"]) * _CHARACTER_BYTES
    if kind in ("Box", "MultiBinary", "MultiDiscrete"):
        if kind == "MultiDiscrete":
            shape = np.shape(description["nvec"])
        else:
            shape = description["shape" if kind == "Box" else "n"]
        if np.size(shape) > _MAX_DIMENSIONS:
            raise SizeLimitError(f"a space has over {_MAX_DIMENSIONS} dimensions")
        dtype = np.dtype(description.get("dtype", "b" if kind == "MultiBinary" else "i8"))
        return abs(prod(map(int, np.ravel(shape)))) * int(dtype.itemsize)
    subspaces = [
        subspace[1] if kind == "Dict" else subspace for subspace in description.get("spaces", ())
    ]
    return sum(map(_estimate_space_size, [*subspaces, *map(description.get, _SUBSPACE_KEYS)]))


def check_space_size(description: Any) -> None:
    """Raise `SizeLimitError` if the described space is too large to build."""
    check_size(_estimate_space_size(description), MAX_ROW_BYTES, "a space's values")


def build_space(description: Any) -> spaces.Space[Any]:
    """Return the space that `describe_space` described. A custom one becomes a bare `Space`."""
    check_space_size(description)

    def build_subspace(description: Any) -> spaces.Space[Any]:
        if description is None:
            return spaces.Space()
        arguments = dict(description)
        kind = arguments.pop("kind")
        if kind == "Box" and arguments["dtype"] == "bool":  # Box takes no bare numpy booleans
            arguments |= {n: np.full(arguments["shape"], arguments[n]) for n in ("low", "high")}
        elif kind == "Dict":
            arguments["spaces"] = [
                (key, build_subspace(subspace)) for key, subspace in arguments["spaces"]
            ]
        elif "spaces" in arguments:
            arguments["spaces"] = [build_subspace(subspace) for subspace in arguments["spaces"]]
        for name in _SUBSPACE_KEYS:
            if arguments.get(name):
                arguments[name] = build_subspace(arguments[name])
        return _SPACE_TYPES[kind](**arguments)

    return build_subspace(description)
