"""Any profile either works or raises a playgym error, within time and memory limits."""

import json
import shutil
import struct
import tomllib
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.envs.profile.conditions import parse_condition
from playgym.envs.profile.env import ProfileEnv
from playgym.errors import ProfileError
from playgym.vision.frame import Frame
from playgym.vision.templates import write_png
from tests.support import doom_ground_truth
from tests.support.resource_limits import limit_resources

MINIMAL = doom_ground_truth.EXAMPLE_PROFILE.read_text()
BUILTIN_PROFILES = list_builtin_profiles()
GAMES = ["freedoom", "supertux", "circus", "vectoroids", "arena"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    shutil.copytree(BUILTIN_PROFILES["freedoom"].parent, directory, dirs_exist_ok=True)
    for name in GAMES:
        load_profile(name)  # exclude imports and schema building from the measured cost
    side = 20_000
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    data = b"IDAT" + zlib.compress(bytes(side * (side // 8 + 1)), 1)
    chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, data, b"IEND")
    )
    (directory / "bomb.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    write_png(directory / "huge" / "0.png", np.eye(1500, dtype=np.uint8)[..., None].repeat(3, 2))
    for digit in range(1, 10):
        shutil.copy(directory / "huge" / "0.png", directory / "huge" / f"{digit}.png")
    return directory


def load_content(directory, content):
    path = directory / "fuzzed.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_profile(path)


class BlankTarget:
    """A target with black frames and no delays, on which scripts and readers can run."""

    held, gate = (), ""

    def __init__(self, size):
        self.frame, self.frames = Frame(np.zeros((*size[::-1], 4), np.uint8)), 0

    def advance_frames(self, frames):
        self.frames += 1
        if self.frames > 300:
            raise ProfileError("stopping a valid but long script")
        return 0

    @contextmanager
    def capture_frame(self):
        yield self.frame

    def __getattr__(self, _):
        return lambda *_: 0


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_toml(k)} = {to_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def iter_locations(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from iter_locations(item)


NAMES = (
    "kind box when until tap point press times relaunch call scroll motion flag template bar "
    "relative mode grid range requires once score health x . .. /"
)
KEYWORDS = st.sampled_from([*NAMES.split(), "health < 1", "score unreadable", "", "x" * 5000])
TEXTS = KEYWORDS | st.text(st.characters(codec="utf-8", exclude_characters=":"), max_size=8)
VALUES = st.recursive(
    st.booleans() | st.integers(-5, 700) | st.integers() | st.floats(0, 1) | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@given(st.sampled_from(GAMES), st.data())
def test_mutated_profile_steps_or_raises_playgym_error(directory, name, data):
    tables = tomllib.loads(BUILTIN_PROFILES[name].read_text())
    locations = list(iter_locations(tables))
    parent, key = locations[data.draw(st.integers(0, len(locations) - 1))]
    add_sibling = isinstance(parent, dict) and data.draw(st.booleans())
    parent[data.draw(KEYWORDS) if add_sibling else key] = data.draw(VALUES)
    with limit_resources(5):
        profile = load_content(
            directory, "\n".join(f"{to_toml(k)} = {to_toml(v)}" for k, v in tables.items())
        )
        size = profile.size
        env = ProfileEnv(
            profile, BlankTarget(size), frame_size=size, realtime=False, render_mode=None
        )
        env.reset(seed=0)
        observation, reward, *_ = env.step(env.action_space.sample())
        assert observation in env.observation_space and np.isfinite(reward)


@given(st.sampled_from(GAMES), st.integers(0, 2000), st.integers(0, 30), st.binary(max_size=8))
def test_corrupt_file_loads_or_raises_playgym_error(directory, name, offset, deleted_count, noise):
    content = BUILTIN_PROFILES[name].read_bytes()
    with limit_resources():
        assert load_content(
            directory, content[:offset] + noise + content[offset + deleted_count :]
        ).actions


@given(st.text("hp _<>=!.e-+019'\t\ncontains²٣", max_size=30) | st.text())
def test_any_text_parses_as_a_condition_or_raises(text):
    with limit_resources():
        try:
            condition = parse_condition(text)
        except ValueError as error:
            assert any(phrase in str(error) for phrase in ("expected", "unknown test", "contains"))
        else:
            assert condition.is_met({condition.reading: None}) == (condition.test == "unreadable")


TEMPLATE = '[readings]\nt = {{ kind = "template", image = "{}" }}'
ENTRY_COUNT = 40_000


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("a." * 400_000 + "a = 1", "nested too deeply"),
        ("[" + "a . " * 200_000 + "a]", "nested too deeply"),
        ("x = " + "{a=" * 100_000, "nested too deeply"),
        ("x = " + "9" * 900_000, "not valid TOML"),
        (f"[step.{'fps_' * 200_000}]", "unknown key"),
        (f"x = ['{'ctrl' * 200_000}']", "unknown key"),
        ("x = [" + "'crtl'," * ENTRY_COUNT + "]", "unknown key"),
        ("".join(f"a{n} = [{'5.5,' * 99}]\n" for n in range(1000)), "valid string"),
        ("".join(f"a{n} = 'crtl'\n" for n in range(ENTRY_COUNT)), "unknown key"),
        ("[readings]\n" + "".join(f"r{n}.kind = 'bars'\n" for n in range(ENTRY_COUNT)), "'bar'"),
        ("[readings]\n" + "".join(f"r{n}.kind = 'motion'\n" for n in range(257)), "at most 256"),
        (TEMPLATE.format("bomb.png"), "20000x20000"),
        (TEMPLATE.format("x" * 5000), "too long"),
        (TEMPLATE.format("/dev/zero"), "over 64 MB"),
        ('[readings]\nn = { kind = "digits", glyphs = "huge" }', "1500x1500"),
    ],
    ids=lambda value: value[:24],
)
def test_oversized_input_is_rejected_quickly(directory, tables, message):
    with limit_resources(5), pytest.raises(ProfileError, match=message) as caught:
        load_content(directory, MINIMAL + tables)
    assert len(str(caught.value)) < 5000


def test_narrow_box_has_bounded_observation_size(directory):
    profile = load_content(directory, MINIMAL.replace("size = [160, 120]", "box = [5, 0, 6, 240]"))
    env = ProfileEnv(
        profile, BlankTarget((1, 1)), frame_size=(320, 240), realtime=False, render_mode=None
    )
    assert env.observation_space["image"].shape == (8192, 160, 3)
