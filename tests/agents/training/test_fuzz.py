import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, example, given, note, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from playgym.agents import make_env, play
from playgym.agents.training import Run, resume
from playgym.agents.training.settings import Settings, _SB3Hyperparameters
from playgym.cli import app
from playgym.errors import UsageError
from playgym.policies.trained import load_trained_policy
from playgym.policies.trained.serialization import read_policy
from tests.support.paths import DATA
from tests.support.resource_limits import limit_resources
from tests.support.toy_envs import CUE_ENV_ID

pytestmark = pytest.mark.filterwarnings(  # Stable-Baselines3's and Gymnasium's warnings
    "ignore:You have specified a mini-batch size",
    "ignore:The number of environments used",
    "ignore:.*not in the possible render_modes",
)
FORMAT_1_RUN = DATA / "run-format-1"
EXTREME_VALUES = st.sampled_from(
    [0, -1, 1, 2, 4096, 10**9, 10**30, 1e-300, 1e308, "", "image", "\0"]
)
VALUES = st.recursive(
    EXTREME_VALUES
    | st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-3, 40)
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)
fuzz = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
slow_fuzz = settings(fuzz, max_examples=fuzz.max_examples // 4)


def copy_reference_run():
    shutil.rmtree("run", ignore_errors=True)
    return shutil.copytree(FORMAT_1_RUN, Path("run"))


def mutate_json(data, tree):
    """Return a copy of `tree` with one value replaced or removed."""
    key = data.draw(st.sampled_from(sorted(tree)))
    if isinstance(tree[key], dict) and tree[key] and data.draw(st.integers(0, 9)):
        return tree | {key: mutate_json(data, tree[key])}
    remaining = {name: value for name, value in tree.items() if name != key}
    return remaining | {key: data.draw(VALUES)} if data.draw(st.integers(0, 9)) else remaining


def assert_policy_plays(path):
    with make_env(CUE_ENV_ID) as env:
        assert play(env, load_trained_policy(path, env), seed=0).steps == 10


@fuzz
@given(st.sampled_from(["policy.npz", "run.json", "episodes.csv"]), st.floats(0, 1), st.binary())
def test_corrupt_file_is_loaded_or_rejected(name, offset_fraction, noise):
    data = (FORMAT_1_RUN / name).read_bytes()
    offset = int(len(data) * offset_fraction)
    (copy_reference_run() / name).write_bytes(
        data[:offset] + (noise and noise + data[offset + len(noise) :])
    )
    with limit_resources():
        assert len(Run.load("run").episodes) <= 8
        assert_policy_plays("run")


@pytest.fixture(scope="module")
def warm_up_pytorch(tmp_path_factory):
    resume(shutil.copytree(FORMAT_1_RUN, tmp_path_factory.mktemp("warm") / "run"), workers=1)


@slow_fuzz
@given(st.data())
def test_mutated_run_resumes_or_is_rejected(warm_up_pytorch, data):
    stored = json.loads((path := copy_reference_run() / "run.json").read_text())
    path.write_text(text := json.dumps(mutate_json(data, stored)))
    note(text)
    with limit_resources(cpu_s=5):
        run = Run.load("run")
        sizes = (run.settings.sb3.get(name, 99) for name in ("n_steps", "n_epochs"))
        if max(run.settings.copies, *sizes) <= 99:  # larger values are valid but slow
            total_steps = run.progress.steps + 1
            assert resume(run, steps=total_steps, workers=1).progress.steps >= total_steps


@fuzz
@given(st.data())
def test_mutated_policy_plays_or_is_rejected(data):
    network_config, arrays = read_policy(FORMAT_1_RUN)
    stored = {"format": 1, **network_config.model_dump()}
    if data.draw(st.booleans()):
        stored = mutate_json(data, stored)
    else:
        transforms = [
            np.ravel,
            np.float64,
            np.str_,
            np.transpose,
            lambda a: a * np.nan,
            lambda a: a[:0],
        ]
        name = data.draw(st.sampled_from(sorted(arrays)))
        arrays[name] = data.draw(st.sampled_from(transforms))(arrays[name])
    np.savez("policy.npz", design=np.frombuffer(json.dumps(stored).encode(), np.uint8), **arrays)
    with limit_resources():
        assert_policy_plays("policy.npz")


def test_oversized_policy_array_is_rejected_before_allocation():
    header = io.BytesIO()
    oversized_header = {"descr": "<f4", "fortran_order": False, "shape": (10**10,)}
    np.lib.format.write_array_header_1_0(header, oversized_header)
    for contents in (header.getvalue(), header.getvalue() + bytes(40 << 20)):
        shutil.copy(FORMAT_1_RUN / "policy.npz", "policy.npz")
        with zipfile.ZipFile("policy.npz", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("more.npy", contents)
        with (
            limit_resources(megabytes=16),
            pytest.raises(UsageError, match=r"policy\.npz") as error_info,
        ):
            read_policy("policy.npz")
        assert not isinstance(error_info.value.__context__, MemoryError)


def test_deep_nesting_is_rejected():
    text = (path := copy_reference_run() / "run.json").read_text()
    for depth in (400, 100_000):
        path.write_text(
            text.replace('"arguments": {', f'"arguments": {{"a": {"[" * depth}{"]" * depth}')
        )
        with pytest.raises(UsageError, match="damaged"):
            Run.load("run")


SETTING_NAMES = [
    *Settings.model_fields,
    *_SB3Hyperparameters.model_fields,
    "device",
    "seed",
    "workers",
]


@slow_fuzz
@given(st.sampled_from(["ppo", "a2c", "dqn"]), st.sampled_from(SETTING_NAMES), VALUES)
def test_any_setting_is_accepted_or_rejected(warm_up_pytorch, algorithm, name, value):
    is_slow = isinstance(value, int | float) and 40 < value <= 10**9  # valid but slow
    small_settings = "train_freq=4 learning_starts=0" if algorithm == "dqn" else "n_steps=4"
    overrides = f"{small_settings} steps=1 copies=2 width=24 hidden=8".split()
    overrides += [f"{name}={json.dumps(40 if is_slow else value)}"]
    assume(overrides[-1] != "steps=null")
    argv = [
        CUE_ENV_ID,
        "--algo",
        algorithm,
        "--workers=1",
        *(f"--tune={assignment}" for assignment in overrides),
    ]
    with limit_resources(cpu_s=10, megabytes=1024):
        result = CliRunner().invoke(app, ["train", *argv], catch_exceptions=False)
    assert result.exit_code in (0, 2) or "contain NaN or infinity" in result.stderr, result.stderr


ENV_ARGUMENT_NAMES = [
    "name",
    "clock",
    "render_mode",
    "max_episode_steps",
    "disable_env_checker",
    "profile",
]
ENV_ARGUMENT_NAMES += [
    "task",
    "backend",
    "device",
    "control",
    "rewards",
    "size",
    "id",
    "self",
    "unknown",
]


@slow_fuzz
@given(st.sampled_from(ENV_ARGUMENT_NAMES), VALUES)
@example("size", {"a": 1, "b": 2})
def test_any_env_argument_is_accepted_or_rejected(name, value):
    argv = ["arena", "noop", "--episodes=1", "--max-steps=1", f"--set={name}={json.dumps(value)}"]
    with limit_resources(cpu_s=10):
        result = CliRunner().invoke(app, ["eval", *argv, "--no-record"], catch_exceptions=False)
    assert result.exit_code in (0, 2), result.stderr


def test_policy_with_an_unbounded_compression_method_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "policy.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("design.npy", bytes(1000))
    with pytest.raises(UsageError, match="bzip2"):
        read_policy(tmp_path / "policy.npz")
