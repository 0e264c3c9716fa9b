"""The policy file: an .npz archive of the JSON config and the weights, without pickle."""

import io
import json
import os
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from playgym.errors import UsageError
from playgym.policies.trained.network_config import NetworkConfig
from playgym.policies.trained.step_rate import read_run_step_hz

Weights = dict[str, NDArray[np.float32]]

FORMAT_VERSION = 1
RUN_FILE, POLICY_FILE = "run.json", "policy.npz"
_MAX_CONFIG_BYTES = 1 << 20
# Weights barely compress, and playgym stores them uncompressed.
_MAX_COMPRESSION_RATIO, _SMALL_ARCHIVE_BYTES = 4, 16 << 20


def is_run_directory(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a directory that contains a run.json."""
    return os.path.isfile(os.path.expanduser(Path(path, RUN_FILE)))  # noqa: PTH111, PTH113 never raise


def is_trained_policy(name: str | os.PathLike[str]) -> bool:
    """Return whether `name` refers to a run directory or a checkpoint."""
    return os.fspath(name).lower().endswith(".npz") or is_run_directory(name)


def resolve_policy_file(path: str | os.PathLike[str]) -> Path:
    """Return the policy file of a run directory, or else `path` itself."""
    resolved = Path(path).expanduser()
    return resolved / POLICY_FILE if resolved.is_dir() else resolved


def check_format_version(metadata: Any, path: Path) -> None:
    """Raise `UsageError` if `metadata["format"]` is newer than `FORMAT_VERSION`."""
    if metadata["format"] > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {metadata['format']}, from a later playgym.", hint="Upgrade."
        )


def serialize_policy(config: NetworkConfig, weights: Weights) -> bytes:
    """Return a policy file's contents."""
    text = json.dumps({"format": FORMAT_VERSION, **config.model_dump()})
    arrays: dict[str, Any] = {"design": np.frombuffer(text.encode(), np.uint8), **weights}
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _read_array(archive: ZipFile, name: str) -> NDArray[Any]:
    with archive.open(info := archive.getinfo(f"{name}.npy")) as item:
        npy.read_magic(item)
        shape, fortran_order, dtype = npy.read_array_header_1_0(item)
        # NumPy's reader allocates the size that the header declares, before it reads any data.
        data = item.read(info.file_size)
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


def read_policy(path: str | os.PathLike[str]) -> tuple[NetworkConfig, Weights]:
    """Read a run's policy, or a checkpoint."""
    file = resolve_policy_file(path)
    try:
        with ZipFile(file) as archive:
            unpacked = sum(item.file_size for item in archive.infolist())
            if unpacked > max(_MAX_COMPRESSION_RATIO * file.stat().st_size, _SMALL_ARCHIVE_BYTES):
                raise UsageError(f"{file} unpacks to {unpacked:,} bytes.", hint="Check the path.")
            # zipfile decompresses other methods without a bound, whatever size an entry declares.
            if any(item.compress_type > ZIP_DEFLATED for item in archive.infolist()):
                raise UsageError(f"{file} uses bzip2 or LZMA.", hint="Save it with numpy.savez.")
            if archive.getinfo("design.npy").file_size > _MAX_CONFIG_BYTES:
                raise UsageError(f"{file}: design is over {_MAX_CONFIG_BYTES:,} bytes.")
            stored = json.loads(_read_array(archive, "design").tobytes())
            check_format_version(stored, file)
            names = (name.removesuffix(".npy") for name in archive.namelist())
            weights = {name: _read_array(archive, name) for name in names if name != "design"}
            if not all(w.dtype == np.float32 and np.isfinite(w).all() for w in weights.values()):
                raise UsageError(
                    f"{file} has weights that are not finite float32.", hint="Try a checkpoint."
                )
            if "step_hz" not in stored:  # release 0.3.0 has it only in the run's env
                directory = file.absolute().parent
                run_directory = directory.parent if directory.name == "checkpoints" else directory
                stored["step_hz"] = read_run_step_hz(run_directory / RUN_FILE)
            return NetworkConfig.model_validate(stored), weights
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(
            f"Cannot read {file}: {error.strerror or error}.", hint="Pass a run directory."
        ) from None
    except Exception:  # zipfile and NumPy raise many exception types
        raise UsageError(
            f"{file} is damaged or is not a policy file.", hint="Try another checkpoint."
        ) from None
