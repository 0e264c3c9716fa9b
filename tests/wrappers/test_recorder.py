import enum
import pickle
import threading
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from playgym.agents import make_env, play
from playgym.errors import OutputError, UsageError
from playgym.policies import Reflex
from playgym.replays import load
from playgym.replays.env_metadata import describe_env
from playgym.replays.serialization import RowPacker, SectionBuffer, SectionRows
from playgym.wrappers import RecordEpisodes
from tests.support.recording_helpers import CounterEnv, create_image, is_identical, record_episode

BOX = spaces.Box(-1, np.array([1, 2, np.inf], np.float32))
SPACES = [
    BOX,
    spaces.Box(0, 1, (), np.float64),
    spaces.Box(0, 1, (2, 2), bool),
    spaces.Box(-5, 5, (3,), np.int16),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -1]]),
    spaces.MultiBinary([2, 3]),
    spaces.Text(8, min_length=0, charset="a 你\n"),
    spaces.Tuple([BOX, spaces.Tuple([spaces.Discrete(2)])]),
    spaces.Dict([("z", BOX), ("a", spaces.Dict({"名": spaces.Text(3)}))]),
    spaces.Sequence(BOX),
    spaces.Sequence(BOX, stack=True),
    spaces.Graph(BOX, spaces.Discrete(3)),
    spaces.Graph(BOX, None),
    spaces.OneOf([BOX, spaces.Discrete(3)]),
]


class EchoEnv(gym.Env):
    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, 0, False, False, {}


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_standard_space_round_trips(space, tmp_path):
    with RecordEpisodes(EchoEnv(space), tmp_path) as env:
        observations = [env.reset(seed=3)[0], *(env.step(space.sample())[0] for _ in range(20))]
    (episode,) = load(tmp_path)
    assert is_identical(list(episode.observations), observations)
    assert is_identical([step.action for step in episode.steps()][1:], observations[1:])
    assert len(episode.actions) == 20
    assert episode.observation_space == space == episode.action_space
    assert (episode.seed, episode.complete, episode.end) == (3, True, "closed")


ANY_ARRAY = arrays.arrays(
    arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.array_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0),
)
LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.binary(), ANY_ARRAY),
    st.text(st.characters()),
    ANY_ARRAY.map(np.transpose),
    arrays.floating_dtypes(endianness="=").flatmap(arrays.from_dtype),
)
KEYS = st.text() | st.integers() | st.tuples(st.integers())
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner)
)


@given(st.lists(VALUES, min_size=1, max_size=3))
@settings(max_examples=150)
def test_serialization_preserves_types_and_bits(values):
    packer, buffer = RowPacker(exact=True), SectionBuffer()
    rows = SectionRows(
        buffer.finish_section([packer.pack_row(value, buffer) for value in values]), len(values)
    )
    assert is_identical(list(rows), values) and is_identical(rows[len(rows) - 1], values[-1])


def test_infos_support_changing_keys_and_arbitrary_values(tmp_path):
    colour = enum.IntEnum("Colour", "RED").RED
    shared = {"list": []}
    unusual_values = {
        "path": Path("a"),
        "enum": colour,
        "ordered": OrderedDict(a=1),
        "set": {1},
        "fn": len,
    }

    def make_info(step_index):
        shared["list"].append(step_index)
        return {**shared, **(unusual_values if step_index == 2 else {})}

    infos = record_episode(CounterEnv(make_info=make_info), tmp_path, 3).infos
    assert [info["list"] for info in infos] == [[0], [0, 1], [0, 1, 2], [0, 1, 2, 3]]
    assert list(infos[3]) == ["list"]
    assert list(infos[2].values())[1:] == ["a", 1, {"a": 1}, {1}, repr(len)]


def test_reused_observation_buffer_is_copied(tmp_path):
    episode = record_episode(CounterEnv(2500), tmp_path, 2500)
    assert len(episode) == 2500 and len(episode.observations) == 2501
    for index in (2500, 0, 1337, 454, 455, -1):
        assert is_identical(episode.observations[index], create_image(index % 2501))
    episode.observations[0][:] = 0
    assert is_identical(episode.observations[:2], [create_image(0), create_image(1)])
    assert episode.actions.tolist() == [step_index % 3 for step_index in range(2500)]
    assert episode.rewards.tolist() == list(range(1, 2501))
    assert np.flatnonzero(episode.terminations).tolist() == [2499]
    assert not episode.truncations.any() and episode.end == "terminated"
    assert (np.diff(episode.wall_times_s) > 0).all() and np.isnan(episode.game_times_s).all()


def test_action_is_recorded_before_env_mutates_it(tmp_path):
    class ClippingEnv(EchoEnv):
        def step(self, action):
            return super().step(np.clip(action, 0, 1, out=action))

    episode = record_episode(ClippingEnv(BOX), tmp_path, 1, lambda _: np.full(3, 9, np.float32))
    assert (episode.actions.tolist(), episode.observations[1].tolist()) == ([[9] * 3], [1] * 3)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_vector_env_is_recorded_in_each_autoreset_mode(kind, mode, tmp_path):
    envs = gym.make_vec(
        "CartPole-v1",
        2,
        kind,
        vector_kwargs={"autoreset_mode": mode},
        wrappers=[lambda env: RecordEpisodes(env, tmp_path)],
    )
    envs.reset(seed=0)
    final_observations, total_reward = [], 0
    for _ in range(60):
        observations, rewards, terminations, _, infos = envs.step(np.ones(2, int))
        total_reward += rewards.sum()
        final_observations += [
            o.tobytes() for o in infos.get("final_obs", observations)[terminations]
        ]
        if mode == AutoresetMode.DISABLED and terminations.any():
            envs.reset(options={"reset_mask": terminations})
    envs.close()
    episodes = list(load(tmp_path))
    assert sum(episode.score for episode in episodes) == total_reward == sum(map(len, episodes))
    terminated_episodes = [episode for episode in episodes if episode.end == "terminated"]
    assert (
        sorted(e.observations[-1].tobytes() for e in terminated_episodes)
        == sorted(final_observations)
        and len(final_observations) > 6
    )
    assert all(e.complete and np.abs(e.observations[0]).max() <= 0.05 for e in episodes)


def test_autoreset_starts_new_episode(tmp_path):
    record_episode(gym.wrappers.Autoreset(CounterEnv(3)), tmp_path, 9)
    assert [list(episode.rewards) for episode in load(tmp_path)] == [[1, 2, 3], [1, 2, 3], [1]]


def test_wrapper_supports_pickle_spec_and_check_env(tmp_path):
    env = RecordEpisodes(gym.make("playgym:playgym/Arena-v0"), tmp_path / "录像 1")
    for clone in (
        pickle.loads(pickle.dumps(RecordEpisodes(EchoEnv(BOX), tmp_path))),
        gym.make(env.spec),
    ):
        assert isinstance(clone, RecordEpisodes)
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env, skip_render_check=True)
    env.close()
    env.close()
    assert all(episode.complete for episode in load(tmp_path))
    assert not [thread for thread in threading.enumerate() if "recorder" in thread.name]


def test_open_recording_is_readable_and_finalizer_closes_it(tmp_path):
    env = RecordEpisodes(CounterEnv(), tmp_path)
    env.reset()
    env.step(0)
    assert [(len(e), e.complete) for e in load(tmp_path)] == [(1, False)]
    env.step(0)
    del env
    assert [(len(e), e.complete) for e in load(tmp_path)] == [(2, True)]


def test_events_are_recorded_at_current_step(tmp_path):
    gates = {2: "not_focused", 3: "not_focused", 5: "takeover"}
    with RecordEpisodes(
        CounterEnv(5, make_info=lambda n: {"gate": gates.get(n, "")}), tmp_path
    ) as env:
        env.note("goal", goal="向右")
        env.reset()
        for step_index in range(5):
            if step_index == 1:
                thread = threading.Thread(
                    target=env.note, args=["model_call"], kwargs={"cost": 0.5}
                )
                thread.start()
                thread.join()
            env.step(0)
        env.note("outcome", kind="completed")
    (episode,) = load(tmp_path)
    assert [(event.step, event.kind, event.data) for event in episode.events] == [
        (0, "goal", {"goal": "向右"}),
        (1, "model_call", {"cost": 0.5}),
        (2, "refusal", {"reason": "not_focused"}),
        (5, "takeover", {"reason": "takeover"}),
        (5, "outcome", {"kind": "completed"}),
    ]
    assert episode.complete and episode.end == "terminated"


def test_play_records_reasons_game_time_and_profile(tmp_path):
    class ScriptedReflex(Reflex):
        def reset(self, seed=None):
            self.choices = iter([("left", "why not"), "noop", ("right", "back")])

        def decide(self, image, readings):
            return next(self.choices)

    with RecordEpisodes(make_env("arena"), tmp_path) as env:
        profile = env.unwrapped.profile
        play(env, ScriptedReflex(profile), seed=5, max_steps=3)
    (episode,) = load(tmp_path)
    assert [(e.step, e.data["reason"]) for e in episode.events] == [(0, "why not"), (2, "back")]
    assert list(map(episode.format_action, episode.actions)) == ["left", "noop", "right"]
    assert [info["sent"] for info in episode.infos] == ["", "a", "", "d"]
    assert episode.game_times_s == pytest.approx(np.arange(4) / 15)
    assert episode.about.profile.text == profile.path.read_text()
    assert (episode.about.spec["id"], episode.end) == ("playgym/Arena-v0", "max_steps")


def test_secrets_are_redacted_from_metadata(tmp_path):
    profile = tmp_path / "game.toml"
    profile.write_text("""
        [launch]
        command = ["game", "--password", "hunter1", "--api-key=hunter2", "--level", "3"]
        env = { STEAM_TOKEN = "hunter3", LEVEL = "four" }
        size = [64, 48]
        [actions]
        noop = []
    """)
    env = make_env(str(profile))
    env.unwrapped.metadata["playgym_secret_arguments"] = ["texts"]
    env.unwrapped.spec.kwargs |= {"api_key": "hunter4", "login": {"Password": "hunter5"}}
    env.unwrapped.spec.kwargs |= {"texts": ["hunter6"], "keys": {"jump": "space"}, "max_tokens": 7}
    env.unwrapped.spec.kwargs["accounts"] = [{"name": "a", "password": "hunter7"}]
    metadata = str(describe_env(env.unwrapped))
    assert "hunter" not in metadata
    assert all(
        expected in metadata
        for expected in ('"--level", "3"', '"four"', "space", "'max_tokens': 7")
    )


@pytest.mark.parametrize("frames", [True, "lossless"])
def test_frames_support_random_access_and_size_changes(frames, tmp_path):
    episode = record_episode(
        CounterEnv(render_mode="rgb_array"), tmp_path, 140, flush_every=25, frames=frames
    )
    assert len(episode.frames) == 141
    for index in (77, 78, 78, 3, 140, 99, 100, 0, 61):
        frame, expected = (
            episode.frames[index],
            create_image(index, (101, 75) if index < 100 else (64, 48)),
        )
        assert frame.shape == expected.shape
        assert np.abs(frame[:16].astype(int) - expected[:16]).mean() < 5
        assert is_identical(frame, expected) == (frames == "lossless")


def test_invalid_usage_raises_descriptive_errors(tmp_path):
    with pytest.raises(UsageError, match="Wrap each sub-environment"):
        RecordEpisodes(gym.make_vec("CartPole-v1", 2), tmp_path)
    with pytest.raises(UsageError, match="render_mode"):
        RecordEpisodes(CounterEnv(), tmp_path, frames=True)
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot record into"):
        RecordEpisodes(CounterEnv(), tmp_path / "file").reset()
    with pytest.raises(UsageError, match="no directory"):
        load(tmp_path / "absent")
    circular = {}
    circular["self"] = circular
    with RecordEpisodes(EchoEnv(BOX), tmp_path) as env:
        with pytest.raises(UsageError, match="reset"):
            env.step(0)
        env.reset()
        for invalid_action, cause in [
            (object(), "not a value of a standard space"),
            (circular, "recursion"),
        ]:
            with pytest.raises(UsageError, match=cause):
                env.step(invalid_action)
        env.step(7)
    assert load(tmp_path)[0].observations[1:] == [7]
