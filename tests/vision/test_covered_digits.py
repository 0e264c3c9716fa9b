"""A partly occluded number is unreadable in every built-in game."""

from functools import cache

import numpy as np
import pytest

from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.envs.profile.fields import to_pixel_box
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.errors import ProfileError
from playgym.policies import make_policy
from playgym.vision.frame import Frame
from tests.support.probe_helpers import make_window_env

# For each game: its policy, and the reading to cover with the value that it must first reach.
GAMES = {
    "freedoom": ("noop", "health", 100),
    "circus": ("reflex", "score", 10),
    "supertux": ("noop", "coins", 100),
    "vectoroids": ("fire_left", "score", 20),
}
COVERS = {
    "black": lambda rgb: 0,
    "white": lambda rgb: 255,
    "median": lambda rgb: np.median(rgb, axis=(0, 1)),
    "noise": lambda rgb: np.random.default_rng(0).integers(0, 256, rgb.shape),
    "shuffled": lambda rgb: np.random.default_rng(0).permutation(rgb[0])[None],
}


@cache
def capture_frame(game):
    """Play until the game's reading has its minimum value, and return that frame."""
    policy_name, name, minimum = GAMES[game]
    with make_window_env(game, render_mode="rgb_array") as env:
        observation, info = env.reset(seed=0)
        policy = make_policy(policy_name, env)
        while (info["readings"][name] or 0) < minimum:
            observation, *_, info = env.step(policy(observation))
            assert not info["end"]
        return env.render()


def read_frame(extractor, rgb):
    return extractor.read(extractor.crop_regions(Frame(rgb)))


def find_digit_slices(profile, name, rgb):
    reading = profile.readings[name]
    box = to_pixel_box(reading.box, profile.size, profile.size)
    matches = reading.glyphs.find_matches(rgb[box.y0 : box.y1, box.x0 : box.x1], reading.threshold)
    return [np.s_[box.y0 : box.y1, box.x0 + m.left : box.x0 + m.right] for m in matches]


@pytest.mark.parametrize("game", GAMES)
def test_number_with_any_occluded_digit_is_unreadable(game):
    profile, frame = load_profile(game), capture_frame(game)
    misread = {}
    for name, value in read_frame(ReadingExtractor(profile, profile.size), frame).items():
        if profile.readings[name].kind != "digits":
            continue
        assert value is not None
        for index, digit in enumerate(find_digit_slices(profile, name, frame)):
            for cover_name, cover in COVERS.items():
                covered = frame.copy()
                covered[digit] = cover(frame[digit])
                if (
                    result := read_frame(ReadingExtractor(profile, profile.size), covered)[name]
                ) is not None:
                    misread[name, value, index, cover_name] = result
    assert misread == {}


def test_leading_digit_replaced_by_background_is_unreadable():
    profile, frame = load_profile("freedoom"), capture_frame("freedoom").copy()
    background = profile.readings["health"].background
    frame[205:224, 48:62] = background.rgb[:, :14]
    assert read_frame(ReadingExtractor(profile, profile.size), frame)["health"] is None


def write_profile(directory, game, settings):
    glyphs = (list_builtin_profiles()[game].with_suffix("") / "digits").as_posix()
    (path := directory / "profile.toml").write_text(f"""
        launch = {{ command = ["game"], size = {list(load_profile(game).size)} }}
        actions.noop = []
        readings.number = {{ kind = "digits", glyphs = "{glyphs}", {settings} }}
    """)
    return path


@pytest.mark.parametrize(
    ("game", "box", "cover"),
    [
        ("freedoom", [48, 205, 90, 224], np.s_[205:224, 48:62]),
        ("vectoroids", [0, 2, 150, 35], np.s_[2:35, 90:110]),
    ],
)
def test_zero_padded_number_cannot_lose_digits_without_layout_keys(tmp_path, game, box, cover):
    profile = load_profile(write_profile(tmp_path, game, f"box = {box}"))
    extractor, frame = ReadingExtractor(profile, profile.size), capture_frame(game)
    covered = frame.copy()
    covered[cover] = 0
    first, second, third = (read_frame(extractor, rgb)["number"] for rgb in (frame, covered, frame))
    assert first == third >= GAMES[game][2]
    assert second is None


@pytest.mark.parametrize("game", GAMES)
def test_number_is_readable_during_flash(game):
    profile, frame = load_profile(game), capture_frame(game)
    name, extractor = GAMES[game][1], ReadingExtractor(profile, profile.size)
    flashed = (frame * 0.3 + np.array([255, 0, 0]) * 0.7).astype(np.uint8)
    assert read_frame(extractor, flashed)[name] == read_frame(extractor, frame)[name]


def test_partly_occluded_0_is_not_read_as_1():
    profile, frame = load_profile("vectoroids"), capture_frame("vectoroids").copy()
    frame[2:35, 29:38] = 0
    assert read_frame(ReadingExtractor(profile, profile.size), frame)["score"] is None


@pytest.mark.parametrize(("key", "message"), [("background", "31x32"), ("prefix", "42x19")])
def test_layout_image_with_wrong_size_is_rejected(tmp_path, key, message):
    image = list_builtin_profiles()["circus"].with_suffix("") / "digits" / "0.png"
    settings = f'box = [48, 205, 90, 224], {key} = "{image.as_posix()}"'
    with pytest.raises(ProfileError, match=message):
        load_profile(write_profile(tmp_path, "freedoom", settings))
