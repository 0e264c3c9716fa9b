"""Export recordings as a Minari dataset."""

import errno
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from playgym.errors import RecordingError, UsageError, require_extra
from playgym.filesystem import convert_write_errors, write_atomically
from playgym.redaction import get_public_arguments
from playgym.replays.episode import Episode
from playgym.replays.episode_file import convert_parse_errors
from playgym.replays.limits import check_size, estimate_value_size
from playgym.replays.recording import EpisodeSource, list_episodes

_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)
_MIN_IMAGE_BYTES = 1024
_MIN_FREE_BYTES = 8 << 20


def _require_disk_space(path: str | Path, size: int) -> None:
    """Raise before the disk is full, from which HDF5 does not recover."""
    if shutil.disk_usage(path).free < size + _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, "")


def _is_image_space(space: spaces.Space[Any]) -> bool:
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    return is_bytes and prod(space.shape or ()) >= _MIN_IMAGE_BYTES


def _build_columns(
    space: spaces.Space[Any], values: Sequence[Any], build_leaf: Callable[..., Any], name: str = ""
) -> Any:
    """Convert per-step `values` to Minari's layout, with `build_leaf` for each leaf space."""
    if isinstance(space, spaces.Dict):
        return {
            key: _build_columns(subspace, [v[key] for v in values], build_leaf, f"{name}/{key}")
            for key, subspace in space.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(
            _build_columns(subspace, [v[i] for v in values], build_leaf, f"{name}/_index_{i}")
            for i, subspace in enumerate(space)
        )
    if not isinstance(space, _LEAF_SPACES):
        raise UsageError(
            f"Minari cannot store {type(space).__name__} spaces", hint="Export CSV instead."
        )
    return build_leaf(space, values, name)


def _build_column(space: spaces.Space[Any], values: Sequence[Any], name: str = "") -> Any:
    if isinstance(space, spaces.Text):
        return list(values)
    stacked = np.array(values)
    converted = stacked.astype(space.dtype, copy=False)
    return converted if converted is stacked or np.array_equal(converted, stacked) else stacked


def _estimate_column_size(infos: Sequence[dict[str, Any]]) -> int:
    """Return the size of `_build_info_columns`, which pads each key to its largest value."""
    sizes: dict[tuple[Any, ...], int] = {}

    def visit_info(info: dict[str, Any], path: tuple[Any, ...]) -> None:
        for key, value in info.items():
            if isinstance(value, dict):
                visit_info(value, (*path, key))
            else:
                size = 8 * value.size if isinstance(value, np.ndarray) else 8
                sizes[(*path, key)] = max(size, sizes.get((*path, key), 0))

    for info in infos:
        visit_info(info, ())
    return len(infos) * sum(sizes.values())


def _build_info_columns(infos: Sequence[Any]) -> dict[str, Any]:
    """Return one column per info key. Minari needs a value at every step: NaN or "" if absent."""
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        values = [info.get(key) for info in infos]
        present = [value for value in values if value is not None]
        name = str(key).replace("/", "_") or "_"
        if present and all(isinstance(value, dict) for value in present):
            columns[name] = _build_info_columns([value or {} for value in values])
        elif all(
            isinstance(v, int | float | np.number | np.bool_ | np.ndarray) for v in present
        ) and (len(shapes := set(map(np.shape, present)) or {()}) == 1):
            fill_value = np.full(shapes.pop(), np.nan)
            columns[name] = np.array([fill_value if value is None else value for value in values])
        else:
            columns[name] = ["" if v is None else str(v).replace("\0", "") for v in values]
    return columns


def _store_observations(episode: Episode, file: Any, episode_index: int) -> Any:
    """Write the images to the HDF5 file, and return the other columns for Minari to add.

    Minari would load all images into memory and split each into many slow HDF5 chunks.
    """
    datasets: dict[str, Any] = {}

    def write_image(space: spaces.Space[Any], values: Sequence[Any], name: str) -> Any:
        if not _is_image_space(space) or len(remaining) == len(episode):  # Minari must add a row
            return values[0]
        pixels = np.ascontiguousarray(_build_column(space, values))
        if pixels.dtype != np.uint8 or pixels.shape[1:] != space.shape:
            raise UsageError(
                f"{episode.path} has observations outside {space}", hint="Fix the env."
            )
        if name not in datasets:
            _require_disk_space(file.filename, len(episode) * pixels.nbytes)
            path, shape = f"episode_{episode_index}/observations{name}", pixels.shape[1:]
            layout = {"chunks": pixels.shape, "maxshape": (None, *shape)}
            datasets[name] = file.create_dataset(path, (len(episode), *shape), "u1", **layout)
        datasets[name].id.write_direct_chunk((len(remaining), *[0] * (pixels.ndim - 1)), pixels)
        return None

    def build_remaining_column(space: spaces.Space[Any], values: Sequence[Any], name: str) -> Any:
        return _build_column(space, values[-1:] if _is_image_space(space) else values)

    remaining: list[Any] = []
    remaining_bytes = 0
    for observation in episode.observations:
        remaining.append(_build_columns(episode.observation_space, [observation], write_image))
        remaining_bytes += estimate_value_size(remaining[-1])
        check_size(remaining_bytes, episode.max_list_bytes, "a list of all observations")
    return _build_columns(episode.observation_space, remaining, build_remaining_column)


def _add_episode(episode: Episode, file: Any) -> Any:
    from minari.data_collector import EpisodeBuffer

    truncations, episode_index = episode.truncations.copy(), len(file)
    truncations[-1] |= not episode.terminations[-1]  # every Minari episode has an end
    infos = episode.read_infos()
    check_size(_estimate_column_size(infos), episode.max_list_bytes, "the info columns")
    return EpisodeBuffer(
        id=episode_index,
        seed=episode.seed,
        observations=_store_observations(episode, file, episode_index),
        actions=_build_columns(episode.action_space, episode.actions, _build_column),
        rewards=episode.rewards,
        terminations=episode.terminations,
        truncations=truncations,
        infos=_build_info_columns(infos),
    )


def _iter_episode_buffers(episodes: Sequence[Episode], path: Path) -> Iterator[Any]:
    import h5py  # type: ignore[import-untyped]

    first_episode = episodes[0]
    for episode in episodes:
        if episode.damage:
            raise RecordingError(
                f"{episode.path}: {episode.damage[0]}", hint="Export the other episodes."
            )
        if not len(episode):
            continue
        if (episode.observation_space, episode.action_space) != (
            first_episode.observation_space,
            first_episode.action_space,
        ):
            raise UsageError(
                f"{episode.path} and {first_episode.path} have different spaces",
                hint="Export them separately.",
            )
        _require_disk_space(path, 0)
        with convert_parse_errors(episode.path), h5py.File(path, "a") as file:
            buffer = _add_episode(episode, file)
        yield buffer


def _get_public_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """Return an env or wrapper spec without consent arguments and secrets."""
    public = {**spec, "kwargs": spec["kwargs"] and get_public_arguments(spec["kwargs"])}
    if wrappers := spec.get("additional_wrappers"):
        public["additional_wrappers"] = [*map(_get_public_spec, wrappers)]
    return public


def _build_spec_metadata(episode: Episode) -> dict[str, str]:
    if not (spec := episode.about.spec):
        return {}
    try:
        return {"env_spec": json.dumps(_get_public_spec(spec))}
    except TypeError:
        return {}


def export_minari(source: EpisodeSource, dataset_id: str) -> Path:
    """Export `source` losslessly as a Minari dataset, and return the dataset's directory.

    Args:
        source: A directory, an episode file, an `Episode` or a sequence of episodes.
        dataset_id: A Minari dataset id, such as "arena/reflex-v0".
    """
    with require_extra("minari"):
        import minari
        from minari.dataset.minari_dataset import parse_dataset_id
        from minari.dataset.minari_storage import MinariStorage
        from minari.namespace import create_namespace, list_local_namespaces
        from minari.storage import get_dataset_path

    episodes = list_episodes(source)
    try:
        namespace = parse_dataset_id(dataset_id)[0]
    except (ValueError, TypeError):
        message = f"dataset_id {dataset_id!r} is not a valid Minari dataset id"
        raise UsageError(message, hint="Use a form like arena/reflex-v0.") from None
    first_episode = episodes[0]
    with convert_write_errors(dataset_id):
        directory = Path(get_dataset_path(dataset_id)).absolute()  # Minari fails on relative paths
        if directory.exists():
            raise UsageError(f"{directory} exists", hint="Choose another id, or a higher version.")
        if namespace and namespace not in list_local_namespaces():
            create_namespace(namespace)
    with write_atomically(directory) as temporary_path, convert_parse_errors(first_episode.path):
        temporary_path.mkdir()
        _require_disk_space(temporary_path, 0)
        env_spaces = first_episode.observation_space, first_episode.action_space
        try:
            storage = MinariStorage.new(temporary_path / "data", *env_spaces, jpeg_encoding=False)
            storage.update_episodes(
                _iter_episode_buffers(episodes, temporary_path / "data" / "main_data.hdf5")
            )
        except NotImplementedError as error:
            raise UsageError(
                f"Minari cannot store the episodes: {error}", hint="Export CSV instead."
            ) from None
        except RuntimeError as error:  # from closing a file that HDF5 could not write to
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
        # Passing the spec to `new` would make Minari build the env, running code that a file names.
        metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        storage.update_metadata(metadata | _build_spec_metadata(first_episode))
    return directory
