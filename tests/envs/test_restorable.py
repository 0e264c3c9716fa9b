"""Saved states: snapshots, replays, files and their errors."""

import gc
import json
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.agents import make_env
from playgym.envs import EnvState
from playgym.errors import ProfileError, StateError, UnsupportedError, UsageError
from playgym.wrappers import GoalWrapper
from tests.support.probe_helpers import (
    NOOP,
    RIGHT,
    decode_counters,
    make_window_env,
    read_events,
    write_safe_probe_profile,
)

ENVS = {
    "arena": ("arena", {}),
    "paused arena": ("arena", {"pause_between_steps": True}),
    "android": ("android", {"device": "practice"}),
    "touch": ("android", {"device": "practice", "actions": "touch"}),
    "minecraft": ("minecraft", {"backend": "practice", "task": "survive"}),
    **{game: (game, {}) for game in ("freedoom", "vectoroids", "circus", "supertux")},
}
PACINGS = """
tick busy_tick catch_up_spinning free select poll event_wait asyncio sdl_timer interval_timer
timerfd countdown daemon tk resources
"""


def play_actions(env, actions):
    """Return everything that the steps return, in a comparable form."""
    results = (env.step(action) for action in actions)
    return [([array.tobytes() for array in obs.values()], repr(rest)) for obs, *rest in results]


def sample_actions(env, count):
    return [env.action_space.sample() for _ in range(count)]


@pytest.mark.parametrize("name", ENVS)
def test_play_repeats_after_a_restore_by_snapshot_and_by_replay(name):
    with make_env(ENVS[name][0], **ENVS[name][1]) as env:
        game = env.unwrapped
        env.reset(seed=1)
        env.action_space.seed(0)
        first_state = game.clone_state()
        play_actions(env, sample_actions(env, 10))
        game.release()
        last_observation = env.step(env.action_space.sample())[0]
        state, actions = game.clone_state(), sample_actions(env, 40)
        expected = play_actions(env, actions)
        game.restore_state(first_state)
        for method in ("snapshot", "snapshot", "replay", "snapshot"):
            play_actions(env, sample_actions(env, 15))
            if method == "replay":
                game.snapshots.clear()
            observation, info = env.reset(options={"state": pickle.loads(pickle.dumps(state))})
            assert info["restore"] == method
            assert all(np.array_equal(observation[k], last_observation[k]) for k in observation)
            assert play_actions(env, actions) == expected


@pytest.mark.parametrize("pacing", PACINGS.split())
def test_snapshots_work_with_keys_down_under_each_pacing(tmp_path, pacing):
    with make_window_env(write_safe_probe_profile(tmp_path, pacing)) as env:
        game, actions = env.unwrapped, [RIGHT, NOOP, NOOP, RIGHT] * 6
        env.reset(seed=0)
        env.step(RIGHT)
        state = game.clone_state()
        expected = play_actions(env, actions)
        later_state = game.clone_state()
        later_expected = play_actions(env, [NOOP, RIGHT, NOOP])
        for _ in range(2):
            assert game.restore_state(state)[1]["restore"] == "snapshot"
            assert play_actions(env, actions[:3]) == expected[:3]
            assert game.restore_state(later_state)[1]["restore"] == "snapshot"
            assert play_actions(env, [NOOP, RIGHT, NOOP]) == later_expected
        env.reset(seed=0, options={"relaunch": True})  # cloning must not have changed the episode
        assert play_actions(env, [RIGHT, *actions])[1:] == expected


@pytest.mark.parametrize("pacing", ["tick", "tk"])
def test_a_release_before_the_save_reaches_the_game_once(tmp_path, pacing):
    with make_window_env(write_safe_probe_profile(tmp_path, pacing)) as env:
        env.reset(seed=0)
        ticks, held_ticks = decode_counters(env.step(RIGHT)[0])
        env.unwrapped.release()
        env.unwrapped.clone_state()
        state = env.unwrapped.clone_state()
        for _ in range(2):
            assert decode_counters(env.step(NOOP)[0]) == (ticks + 4, held_ticks)
            assert env.unwrapped.restore_state(state)[1]["restore"] == "snapshot"


def test_unread_key_releases_and_home_files_are_restored(tmp_path):
    with make_window_env(write_safe_probe_profile(tmp_path)) as env:
        env.reset(seed=0)
        held_ticks = decode_counters(env.step(RIGHT)[0])[1]
        env.unwrapped.release()  # the game has not read this event yet
        state = env.unwrapped.clone_state()
        play_actions(env, [NOOP, RIGHT, NOOP, RIGHT])
        assert env.unwrapped.restore_state(state)[1]["restore"] == "snapshot"
        assert decode_counters(env.step(NOOP)[0])[1] == held_ticks
        assert [e["type"] for e in read_events(env, "KeyDown", "KeyUp")] == ["KeyDown", "KeyUp"]


def test_random_numbers_and_addresses_depend_on_the_seed(tmp_path):
    with make_window_env(write_safe_probe_profile(tmp_path, "resources")) as env:
        options = {"relaunch": True}
        values = [decode_counters(env.reset(seed=s, options=options)[0]) for s in (0, 0, 1)]
    assert values[0] == values[1] != values[2]


def test_a_new_thread_makes_a_restore_replay(tmp_path):
    with make_window_env(write_safe_probe_profile(tmp_path, "late_thread")) as env:
        env.reset(seed=0)
        state = env.unwrapped.clone_state()
        expected = play_actions(env, [RIGHT] * 30)
        assert env.unwrapped.restore_state(state)[1]["restore"] == "replay"
        assert play_actions(env, [RIGHT] * 30) == expected


def test_a_replay_that_gives_another_frame_raises(tmp_path):
    with make_window_env(write_safe_probe_profile(tmp_path, "pid")) as env:
        env.reset(seed=0)
        state = env.unwrapped.clone_state()
        env.close()
        with pytest.raises(StateError, match="gave another frame"):
            env.unwrapped.restore_state(state)
        with pytest.raises(UsageError, match="No episode is running"):
            env.step(NOOP)


def test_reset_relaunches_only_if_the_seed_can_matter(tmp_path):
    def get_homes(launch, seeds):
        with make_window_env(write_safe_probe_profile(tmp_path, launch=launch)) as env:
            homes = []
            for seed in seeds:
                assert decode_counters(env.reset(seed=seed)[0])[1] == 0
                homes.append(env.step(RIGHT) and env.unwrapped.target.home)
            return [homes.index(home) for home in homes]

    assert get_homes("seeded = false", [0, 1, 2]) == [0, 0, 0]
    assert get_homes("", [0, 0, 0, 1]) == [0, 1, 1, 3]


def test_a_state_is_restored_across_a_death():
    with make_env("supertux") as env:
        env.reset(seed=0)
        state, actions = env.unwrapped.clone_state(), [1] * 130
        expected = play_actions(env, actions)
        assert "'death'" in str([rest for _, rest in expected])
        assert env.unwrapped.restore_state(state)[1]["restore"] == "snapshot"
        assert play_actions(env, actions) == expected


def test_a_state_file_starts_an_episode_in_another_process(tmp_path):
    with make_env("vectoroids") as env:
        env.reset()
        play_actions(env, sample_actions(env, 20))
        env.unwrapped.clone_state().save(path := tmp_path / "关卡 1.STATE")
        expected = int(env.step(3)[0]["image"].sum())
    path.write_bytes(json.dumps(json.loads(path.read_text()), indent=1).encode("utf-8-sig"))
    script = (
        "import sys; from playgym.agents import make_env; env = make_env('vectoroids');"
        "print(env.reset(options={'state': sys.argv[1]})[1]['restore']);"
        "print(env.step(3)[0]['image'].sum())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.split() == ["replay", str(expected)]


def test_a_profile_names_start_states(tmp_path):
    with make_window_env(write_safe_probe_profile(tmp_path)) as env:
        env.reset(seed=0)
        for name in "ab":
            env.step(RIGHT)
            env.unwrapped.clone_state().save(tmp_path / f"{name}.state")
    tables = '[states]\na = "a.state"\nb = "b.state"'
    profile = write_safe_probe_profile(tmp_path, reset='start = ["a", "b"]', tables=tables)
    with make_window_env(profile) as env:
        assert decode_counters(env.reset(options={"state": "b"})[0])[1] == 8
        assert {decode_counters(env.reset(seed=seed)[0])[1] for seed in range(6)} == {4, 8}
        with pytest.raises(StateError, match="unknown state 'c'"):
            env.reset(options={"state": "c"})
    with pytest.raises(ProfileError, match=r"reset\.start"):
        make_window_env(write_safe_probe_profile(tmp_path, reset='start = "c"', tables=tables))


def test_the_least_recently_used_snapshots_are_evicted_and_dropped_states_are_freed():
    with make_env("arena") as env:
        game, states = env.unwrapped, []
        env.reset(seed=0)
        for index in range(6):
            env.step(2)
            states.append(game.clone_state())
            if index == 2:
                game.snapshots.budget_bytes = game.snapshots.size_bytes * 1.1
        methods = [game.restore_state(states[index])[1]["restore"] for index in (5, 0)]
        assert methods == ["snapshot", "replay"]
        game.snapshots.budget_bytes, size_bytes = 1 << 30, game.snapshots.size_bytes
        states.clear()
        gc.collect()
        game.clone_state()
        assert game.snapshots.size_bytes < size_bytes / 2


def test_reset_from_a_state_passes_through_wrappers_and_vector_envs():
    with gym.wrappers.FrameStackObservation(make_env("arena"), 2) as env:
        env.reset(seed=0)
        expected = [env.step(2)[0] for _ in range(9)][-1]["image"][-1]
        state = env.unwrapped.clone_state()
        env.step(3)
        assert (env.reset(options={"state": state})[0]["image"] == expected).all()
    envs = gym.make_vec("playgym/Arena-v0", 2, "async")
    assert (envs.reset(options={"state": state})[0]["image"] == expected).all()
    envs.close()


def test_input_outside_step_is_restored_only_from_a_snapshot(tmp_path):
    with GoalWrapper(make_env("minecraft", backend="practice")) as env:
        env.reset(seed=3)
        inventory = env.step("collect block=oak_log count=1")[4]["inventory"]
        state = env.unwrapped.clone_state()
        env.reset(seed=4)
        assert env.unwrapped.restore_state(state)[1]["inventory"] == inventory != {}
        with pytest.raises(StateError, match="outside step"):
            state.save(tmp_path / "a.state")
    with make_env("android", device="practice", task="practice-form") as env:
        env.reset(seed=0)
        env.unwrapped.phone.tap(360, 300)
        assert not env.unwrapped.clone_state().is_replayable


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("icey", {}), ("android", {}), ("minecraft", {}), ("freedoom", {"clock": "realtime"})],
)
def test_real_time_targets_have_no_states(name, arguments):
    env = make_env(name, **arguments).unwrapped
    for operation in (env.clone_state, lambda: env.reset(options={"state": "a.state"})):
        with pytest.raises(UnsupportedError, match="real time"):
            operation()


def test_an_invalid_state_leaves_the_episode_running(tmp_path):
    (tmp_path / "later.state").write_text('{"playgym_state": 2}')
    with make_env("arena") as env:
        env.reset(seed=0)
        for state, message in (
            (EnvState("freedoom", 0, (), ""), "from 'freedoom'"),
            (tmp_path / "later.state", "format 2"),
            (tmp_path / "absent.state", "Cannot read"),
            (5, "must be from clone_state"),
        ):
            with pytest.raises((StateError, UsageError), match=message):
                env.unwrapped.restore_state(state)
        assert env.step(0)[4]["game_time_s"] > 0


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["close", "release"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from([*EnvState("", 0, (), "").to_dict()]), JSON_VALUES)
def test_a_mutated_state_is_rejected_with_a_state_error(key, value):
    data = EnvState("arena", 0, (1,), "wrong").to_dict() | {key: value}
    with make_env("arena") as env, pytest.raises(StateError):
        env.reset(options={"state": EnvState.from_dict(data)})


@given(st.integers(0, 2**64), st.lists(st.integers() | st.tuples(st.floats(allow_nan=False))))
def test_a_state_file_round_trips(tmp_path_factory, seed, actions):
    state = EnvState("游戏", seed, tuple(actions), "hash")
    state.save(path := tmp_path_factory.getbasetemp() / "round-trip.state")
    assert EnvState.load(path) == state
