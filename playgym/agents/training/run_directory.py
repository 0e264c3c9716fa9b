"""The run directory, a stored format that the training guide specifies."""

import csv
import io
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

from playgym.agents.env_config import EnvConfig
from playgym.agents.episode_runner import Env
from playgym.agents.file_bundle import FileBundle
from playgym.agents.training.settings import Settings
from playgym.errors import UsageError
from playgym.filesystem import write_atomically
from playgym.plotting import format_html_image
from playgym.policies import Policy
from playgym.policies.trained import load_trained_policy
from playgym.policies.trained.network_config import NetworkConfig
from playgym.policies.trained.serialization import (
    FORMAT_VERSION,
    POLICY_FILE,
    RUN_FILE,
    Weights,
    check_format_version,
    is_run_directory,
    serialize_policy,
)
from playgym.redaction import remove_consent

OPTIMIZER_FILE = "optimizer.pt"
_EPISODES_FILE = "episodes.csv"
_CHECKPOINT_GLOB = f"checkpoints/{'[0-9]' * 10}.npz"

_NonNegativeFloat = Annotated[float, Field(ge=0, le=1e100)]
_BoundedFloat = Annotated[float, Field(ge=-1e100, le=1e100)]


class Played(NamedTuple):
    """A row of episodes.csv: an episode that ended when the run had taken `step` steps."""

    step: int
    elapsed_s: float
    purpose: str  # "train" or "eval"
    seed: int
    score: float
    length: int
    end: str


class Progress(BaseModel):
    """A run's progress counters and reward normalization state."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    steps: int = Field(default=0, ge=0, lt=10**10)
    elapsed_s: float = Field(default=0.0, ge=0, le=1e10)
    epochs: int = Field(default=0, ge=0)
    agreement: float | None = None  # behaviour cloning's action accuracy
    # The running mean, variance and count of the discounted returns.
    reward_variance: tuple[_BoundedFloat, _NonNegativeFloat, _NonNegativeFloat] | None = None
    finished: bool = False


class _StoredEnv(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: str
    clock: str | None
    arguments: dict[str, JsonValue]
    files: dict[str, str]


@dataclass(repr=False)
class Run:
    """A training run as of its last checkpoint. A notebook displays its learning curve.

    Attributes:
        folder: The run directory.
        recipe: The `EnvConfig` of its env.
        settings: Its settings, including the defaults in effect when it started.
        progress: The steps and seconds of training so far.
    """

    folder: Path
    recipe: EnvConfig
    settings: Settings
    progress: Progress

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Load the run in the directory `folder`."""
        path = Path(folder).expanduser() / RUN_FILE
        try:
            stored = json.loads(path.read_bytes())
            check_format_version(stored, path)
            env = _StoredEnv.model_validate(stored["env"])
            settings = Settings.model_validate(stored["settings"])
            progress = Progress.model_validate(stored["progress"])
            files = {
                key: _load_file_bundle(path.parent, key, original_path)
                for key, original_path in env.files.items()
            }
        except UsageError:
            raise
        except OSError as error:
            raise UsageError(
                f"Cannot read {path}: {error.strerror}", hint="Pass a run directory."
            ) from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise UsageError(f"{path} is damaged: {str(error)[:500]}") from None
        env_config = EnvConfig(env.name, env.clock, remove_consent(env.arguments), files=files)
        return cls(path.parent, env_config, settings, progress)

    def __post_init__(self) -> None:
        limits = self.settings.model_dump(include={"max_steps", "random_start"})
        self.recipe = replace(self.recipe, **limits)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self.settings.algorithm}, {self.progress.steps} steps)"

    def _repr_html_(self) -> str | None:
        if not self.curve.is_file():
            return None
        return format_html_image(self.curve.read_bytes(), "The learning curve")

    @property
    def curve(self) -> Path:
        """The path of the learning curve plot."""
        return self.folder / "curve.png"

    @property
    def episodes(self) -> list[Played]:
        """Every finished training and evaluation episode up to the last checkpoint."""
        path = self.folder / _EPISODES_FILE
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                rows = TypeAdapter(list[Played]).validate_python([*csv.DictReader(file)])
        except FileNotFoundError:
            return []
        except (OSError, ValueError, csv.Error):
            raise UsageError(f"{path} is damaged", hint="Correct or delete it.") from None
        return [row for row in rows if row.step <= self.progress.steps]

    def make_env(self, **arguments: Any) -> Env:
        """Create the run's env. Consent (`control=`) and secrets must be passed again."""
        return self.recipe.with_arguments(**arguments).make_base_env()

    def policy(self, env: Env) -> Policy:
        """Return the policy of the latest checkpoint, for `env`."""
        return load_trained_policy(self.folder, env)

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of run.json."""
        env_config = self.recipe
        try:
            env = _StoredEnv(
                name=env_config.name,
                clock=env_config.clock,
                arguments=json.loads(json.dumps(env_config.public_arguments)),
                files={key: file.path.as_posix() for key, file in env_config.files.items()},
            )
        except (TypeError, ValidationError) as error:
            raise UsageError(
                f"A run cannot store the env's arguments: {error}",
                hint='Pass JSON data, and name functions in a profile or as "module:name".',
            ) from None
        sections = {"env": env, "settings": self.settings, "progress": self.progress}
        return {"format": FORMAT_VERSION} | {
            name: section.model_dump() for name, section in sections.items()
        }

    def save_checkpoint(
        self,
        network_config: NetworkConfig,
        weights: Weights,
        optimizer_state: bytes,
        episodes: Sequence[Played],
    ) -> None:
        """Write a checkpoint. No file is replaced until all are written, and run.json is last."""
        directory, policy = self.folder, serialize_policy(network_config, weights)
        csv.writer(table := io.StringIO()).writerows([Played._fields, *episodes])
        latest = directory / "checkpoints" / f"{self.progress.steps:010}.npz"
        files = {
            directory / RUN_FILE: f"{json.dumps(self.to_dict(), indent=2)}\n".encode(),
            directory / POLICY_FILE: policy,
            directory / OPTIMIZER_FILE: optimizer_state,
            directory / _EPISODES_FILE: table.getvalue().encode(),
            latest: policy,
        }
        with ExitStack() as stack:
            for path, data in files.items():
                stack.enter_context(write_atomically(path)).write_bytes(data)
                latest.parent.mkdir(exist_ok=True)  # here, `write_atomically` reports errors
            for key, file in () if is_run_directory(directory) else self.recipe.files.items():
                file.save_redacted(directory / "files" / key)
        checkpoints = sorted(directory.glob(_CHECKPOINT_GLOB))
        retained = checkpoints[: checkpoints.index(latest) + 1][-self.settings.keep :]
        for stale_path in {*checkpoints} - {*retained}:
            stale_path.unlink()  # including later ones, left by a killed process

    def remove_temporary_files(self) -> None:
        """Remove the temporary files of an interrupted checkpoint."""
        for path in (*self.folder.glob(".playgym-*"), *self.folder.glob("checkpoints/.playgym-*")):
            shutil.rmtree(path, ignore_errors=True)


def _load_file_bundle(run_directory: Path, key: str, original_path: str) -> FileBundle:
    if not key.isidentifier():
        raise ValueError(f"{key!r} is not a valid argument name")
    return FileBundle.load_redacted(Path(original_path), run_directory / "files" / key)
