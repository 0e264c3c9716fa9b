"""Guarantees of every environment: the lifecycle, copies, forks, reset options and `info`."""

import copy
import csv
import json
import math
import multiprocessing
import pickle
import warnings
from contextlib import closing
from unittest import mock

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from typer.testing import CliRunner

from playgym.cli import app
from playgym.envs.arena.game import Arena
from playgym.envs.info import Info, decode_readings
from playgym.errors import ResetError, TargetLostError, UsageError
from playgym.wrappers import GoalWrapper, RecordEpisodes
from tests.support.attached_arena import make_icey_env
from tests.support.probe_helpers import RIGHT, decode_counters, make_window_env, write_probe_profile

ENVS = {
    "arena": ("Arena-v0", {}),
    "freedoom": ("Window-v0", {"profile": "freedoom"}),
    "minecraft": ("Minecraft-v0", {"backend": "practice", "task": "collect"}),
    "android": ("Android-v0", {"device": "practice", "ui_tree": True}),
    "icey": ("Icey-v0", {}),
}
RUNNABLE = [name for name in ENVS if name != "icey"]
COPIERS = {
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "pickle": lambda env: pickle.loads(pickle.dumps(env)),
}


def make_env(name, **overrides):
    env_id, arguments = ENVS[name]
    return gym.make(f"playgym:playgym/{env_id}", **arguments | overrides)


def run_in_fork(function):
    """Return the message of the `UsageError` that `function` raises in a forked child, or ""."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run_function():
        try:
            function()
            results.put("")
        except UsageError as error:
            results.put(str(error))

    child = context.Process(target=run_function, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    return results.get()


@pytest.fixture(params=["arena", "window", "icey", "android", "minecraft"])
def env(request, tmp_path):
    """An unopened, unwrapped env of each class."""
    if request.param == "window":
        env = make_window_env(write_probe_profile(tmp_path))
    elif request.param == "icey":
        env = make_icey_env(Arena(0))
    elif request.param == "android":
        env = make_env("android", actions="touch")
    else:
        env = make_env(request.param)
    with env.unwrapped as unwrapped_env:
        yield unwrapped_env


def hold_input(env):
    """Step with an action that leaves a key or a finger down, and return `info`."""
    if isinstance(env.action_space, gym.spaces.Discrete):
        action = env.action_names.index("right")
    else:
        action = np.zeros_like(env.idle_action)
        action[0] = 1
    info = env.step(action)[4]
    assert info["held"]
    return info


def inject_error(env, error):
    """Return a context in which the next observation raises `error`, after input was sent."""
    return mock.patch.object(
        env, "_build_observation", wraps=env._build_observation, side_effect=[error, mock.DEFAULT]
    )


def assert_needs_reset(env):
    with pytest.raises(UsageError, match=r"No episode is running. Call reset\(\)"):
        env.step(env.idle_action)
    assert env.reset(seed=0)[1]["held"] == ""
    assert not env.step(env.idle_action)[3]


def test_step_requires_reset_and_close_is_idempotent(env):
    env.release(), env.close()
    assert_needs_reset(env)
    hold_input(env)
    env.close(), env.close(), env.release()
    assert_needs_reset(env)


def test_info_has_the_shared_keys_and_constant_types(env):
    infos = env.reset(seed=0)[1], hold_input(env)
    reset_types, step_types = ({key: type(value) for key, value in info.items()} for info in infos)
    assert reset_types == step_types
    assert reset_types.keys() >= Info.__required_keys__


def test_an_episode_continues_after_an_invalid_action_or_release(env):
    env.reset(seed=0)
    start_time_s = hold_input(env)["game_time_s"]
    with pytest.raises(UsageError, match="'invalid'"):
        env.step("invalid")
    env.release()
    assert hold_input(env)["game_time_s"] > start_time_s


def test_a_lost_target_truncates_the_episode(env):
    env.reset(seed=0)
    expected_keys = hold_input(env).keys()
    with inject_error(env, TargetLostError("injected")):
        observation, *result, info = env.step(env.idle_action)
    assert result == [0, False, True] and observation in env.observation_space
    assert (info["end"], info["error"]) == ("target_lost", "injected. Call reset() to try again.")
    assert info.keys() == expected_keys and info["held"] == ""
    assert set(decode_readings(info).values()) <= {None}
    assert_needs_reset(env)


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
def test_an_exception_in_step_or_reset_ends_the_episode(env, error_type):
    env.reset(seed=0)
    for operation in (lambda: hold_input(env), env.reset):
        with inject_error(env, error_type), pytest.raises(error_type):
            operation()
        assert_needs_reset(env)


def test_a_target_lost_in_reset_raises_reset_error(env):
    env.reset(seed=0)
    error = TargetLostError("injected", hint="A hint.")
    with (
        mock.patch.object(env, "_build_observation", side_effect=error),
        pytest.raises(ResetError, match=r"injected\. A hint\."),
    ):
        env.reset()
    assert_needs_reset(env)


@pytest.mark.parametrize("name", ENVS)
def test_an_invalid_render_mode_is_an_error(name):
    env_type = type(make_env(name).unwrapped)
    with pytest.raises(UsageError, match="unknown render_mode 'human'"):
        env_type(**ENVS[name][1], render_mode="human")


@pytest.mark.parametrize("name", ENVS)
def test_repr_and_str_name_the_game(name):
    env = make_env(name)
    game_name = "practice-game" if name == "android" else name
    assert repr(env.unwrapped) == str(env.unwrapped)
    assert f"<{env.spec.id}> game={game_name!r}>" in repr(env)


@pytest.mark.parametrize("name", RUNNABLE)
def test_an_open_env_refuses_copies(name):
    with make_env(name).unwrapped as env:
        env.reset(seed=0)
        for copy_env in COPIERS.values():
            with pytest.raises(UsageError, match="Cannot copy or pickle an open"):
                copy_env(env)
    assert copy.deepcopy(env).spec == env.spec


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("name", ["arena", "minecraft", "android"])
def test_a_copy_of_an_unopened_env_is_independent(name, copier):
    env = make_env(name).unwrapped
    with env, make_env(name) as reference, COPIERS[copier](env) as duplicate:
        env.reset(seed=0), reference.reset(seed=0), duplicate.reset(seed=1)
        env.action_space.seed(0)
        for _ in range(15):
            action = env.action_space.sample()
            duplicate.step(duplicate.action_space.sample())
            assert data_equivalence(env.step(action), reference.step(action))


def test_an_unopened_icey_can_be_copied():
    env = make_env("icey").unwrapped
    assert all(copy_env(env).target is not env.target for copy_env in COPIERS.values())


def test_a_forked_child_cannot_affect_the_parents_game(tmp_path):
    with make_window_env(write_probe_profile(tmp_path)) as env:
        env.reset(seed=0)
        assert "forked" in run_in_fork(lambda: env.step(RIGHT))
        assert "forked" in run_in_fork(env.reset)
        assert run_in_fork(env.unwrapped.release) == run_in_fork(env.close) == ""
        observation, *_, info = env.step(RIGHT)
        assert (decode_counters(observation)[1], info["end"]) == (4, "")


def test_a_forked_child_cannot_use_the_parents_phone():
    with make_env("android") as env:
        env.unwrapped.phone.tap(0.5, 0.5)
        assert "forked" in run_in_fork(env.reset)
        assert "forked" in run_in_fork(lambda: env.unwrapped.phone.tap(0.5, 0.5))
        assert run_in_fork(env.close) == ""


@pytest.mark.parametrize("name", ["arena", "minecraft"])
def test_a_fork_of_an_in_process_game_is_independent(name):
    with make_env(name) as env, make_env(name) as reference:
        env.reset(seed=0), reference.reset(seed=0)
        action = env.action_space.sample()
        assert run_in_fork(lambda: (env.step(action), env.close())) == ""
        assert data_equivalence(env.step(action), reference.step(action))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_an_unopened_env_runs_in_a_vector_env(tmp_path, context):
    env = make_window_env(write_probe_profile(tmp_path))
    with closing(gym.vector.AsyncVectorEnv([lambda: env] * 2, context=context)) as envs:
        envs.reset(seed=0)
        images = envs.step([RIGHT, 0])[0]["image"]
    assert [decode_counters({"image": image})[1] for image in images] == [4, 0]


@pytest.mark.parametrize("name", ENVS)
@pytest.mark.parametrize(
    ("options", "message"),
    [({"relanch": True}, "unknown reset option 'relanch'"), (["relaunch"], "must be a dict")],
)
def test_invalid_reset_options_are_errors(name, options, message):
    with make_env(name) as env, pytest.raises(UsageError, match=message):
        env.reset(options=options)


def test_reset_options_are_validated_through_wrappers(tmp_path):
    with GoalWrapper(RecordEpisodes(make_env("arena"), tmp_path)) as env:
        with pytest.raises(UsageError, match="did you mean 'relaunch'"):
            env.reset(options={"relanch": True})
        with pytest.raises(UsageError, match="'relaunch' must be a bool, got 'no'"):
            env.reset(options={"relaunch": "no"})
        env.reset(options={"relaunch": np.True_})


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Minari leaks a TemporaryDirectory
@pytest.mark.parametrize("name", RUNNABLE)
def test_minari_collects_infos(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with minari.DataCollector(make_env(name), record_infos=True) as env:
        env.action_space.seed(0)
        infos = [env.reset(seed=0, options={"minari_autoseed": False})[1]]
        infos += [env.step(env.action_space.sample())[-1] for _ in range(10)]
        with warnings.catch_warnings(action="ignore"):  # about absent dataset metadata
            (episode,) = env.create_dataset("contract/test-v0").iterate_episodes()
    for reading in infos[0]["readings"]:
        expected = [info["readings"][reading] for info in infos]
        np.testing.assert_array_equal(episode.infos["readings"][reading], expected)
    if name == "minecraft":
        assert json.loads(episode.infos["entities"][-1].item()) == infos[-1]["entities"]


def test_unreadable_readings_are_null_in_results_and_empty_in_csv(tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    report = run_command(
        "play", "arena", "--max-steps", 3, "--json", "--record", tmp_path / "episodes"
    )
    assert json.loads(report)["episodes"][0]["readings"]["boss"] is None
    run_command("export", tmp_path / "episodes", tmp_path / "steps.csv")
    rows = csv.DictReader((tmp_path / "steps.csv").read_text("utf-8-sig").splitlines())
    assert {row["info.readings.boss"] for row in rows} == {""}


def test_batched_readings_are_float_arrays():
    with closing(gym.make_vec("playgym:playgym/Arena-v0", 2, "async")) as envs:
        readings = envs.reset(seed=0)[1]["readings"]
    assert math.isnan(readings["boss"][0])
    assert {array.dtype.name for name, array in readings.items() if name[0] != "_"} == {"float64"}
