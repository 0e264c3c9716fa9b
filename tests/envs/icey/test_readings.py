"""ICEY's readers, on Arena's frames and on synthetic frames with ICEY's measured colours."""

import tomllib

import cv2
import numpy as np
import pytest

from benchmarks.icey import evaluate_levels
from playgym.agents import make_env
from playgym.envs.arena.game import Arena, Renderer
from playgym.envs.icey.env import IceyEnv
from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.envs.profile.reading_extractor import ReadingExtractor
from playgym.errors import ProfileError
from playgym.vision.frame import Frame
from tests.support.arena_helpers import (
    hold_keys,
    play_to_door,
    play_to_question,
    play_to_station,
    play_until,
    play_until_dead,
    tap_key,
)

ICEY = load_profile("icey")
SIZE = (1600, 900)


def create_reader(size=SIZE):
    extractor = ReadingExtractor(ICEY, size)
    return lambda rgb, time_s=0.0: extractor.read(extractor.crop_regions(Frame(rgb)), time_s)


def read_game(game, size=SIZE):
    return create_reader(size)(Renderer(size).draw(game))


def fill_box(rgb, box, colour):
    x0, y0, x1, y1 = (round(edge * side) for edge, side in zip(box, SIZE * 2, strict=True))
    rgb[y0:y1, x0:x1] = colour
    return rgb


def create_frame(grey=80, hp=1.0, combo=True):
    """Return a synthetic frame that has only the colours and positions measured on ICEY."""
    rgb = np.full((900, 1600, 3), grey, np.uint8)
    fill_box(rgb, (0.03, 0.05, 0.32, 0.06), 200)
    fill_box(rgb, (0.075, 0.1035, 0.075 + 0.162 * hp, 0.1175), (96, 140, 168))
    return fill_box(rgb, (0.1, 0.25, 0.11, 0.3), (230, 180, 40)) if combo else rgb


def draw_key_prompt(rgb, letter, side=72):
    rgb[400 : 400 + side, 1100 : 1100 + side] = 25
    origin = (1100 + side // 3, 400 + side * 7 // 10)
    return cv2.putText(rgb, letter, origin, cv2.FONT_HERSHEY_SIMPLEX, side / 60, (248,) * 3, 1)


@pytest.mark.parametrize("size", [(480, 270), (854, 480), (1920, 1080)])
def test_readings_match_the_ground_truth_over_a_level(size):
    counts = evaluate_levels("reflex", [1], size=size, step_hz=15 if size[0] < 1000 else 10)
    assert counts["taken"] >= 0.95 * counts["offered"] > 0
    assert counts["no menu"] == counts["confirms"] == 0
    for name in ("hp", "boss", "combo", "barrier", "enemy_arrow", "execute", "prompt", "subtitle"):
        assert counts[name] <= 0.01 * counts["frames"], name
    assert counts["shield"] <= 0.02 * counts["frames"]


@pytest.mark.parametrize("size", [(320, 180), (480, 270), (1280, 720), (1920, 1080)])
def test_each_screen_is_classified_correctly(size):
    paused, upgrading = play_until(lambda state: state.combo > 9), play_to_station()
    tap_key(paused, "escape")
    tap_key(upgrading, "enter")
    cleared = play_until(lambda state: state.screen == "cleared")
    screens = {
        "paused": paused,
        "upgrade": upgrading,
        "death_screen": play_until_dead(),
        "": cleared,
    }
    for name, game in screens.items():
        readings = read_game(game, size)
        assert {screen for screen in screens if readings.get(screen)} == {name} - {""}
        assert (readings["hud"] == 0) == (readings["hp"] is None) == (name != "upgrade")


@pytest.mark.parametrize("size", [(480, 270), (1600, 900)])
def test_arrows_chests_and_prompts_are_read_out_of_combat(size):
    def is_out_of_combat(state):
        return state.guide_arrow and state.chest and state.chest[0] < 0.8 and not state.combo

    game = play_until(is_out_of_combat, arena=Arena(1))
    readings = read_game(game, size)
    assert readings["guide_arrow"] == 1
    assert readings["chest_x"] == pytest.approx(game.state().chest[0], abs=0.01)
    for game in (play_to_door(), play_to_station()):
        hold_keys(game, [], 300)
        readings = read_game(game, size)
        assert readings["prompt_s"] == 0
        assert not (readings["enemy_arrow"] or readings["guide_arrow"] or readings["chest_x"])


def test_subtitle_age_resets_on_a_new_line():
    read, renderer = create_reader(), Renderer(SIZE)
    opening, question = renderer.draw(Arena(0)), renderer.draw(play_to_question())
    ages = [
        read(rgb, 5.0 * n)["subtitle_s"] for n, rgb in enumerate([opening] * 2 + [question] * 2)
    ]
    assert ages == [0, 5, 0, 5]


@pytest.mark.parametrize("grey", [20, 140])
@pytest.mark.parametrize("side", [48, 72, 110])
def test_only_an_l_key_is_an_execute_prompt_even_on_dark_scenery(grey, side):
    execute_positions = {
        letter: create_reader()(draw_key_prompt(create_frame(grey), letter, side))["execute_x"]
        for letter in "LUE"
    }
    assert execute_positions == {"L": pytest.approx(0.7, abs=0.03), "U": None, "E": None}


def test_known_false_positives_are_rejected():
    readings = create_reader()(create_frame(140))
    assert (readings["hp"], readings["barrier"]) == (pytest.approx(1, abs=0.02), 0)  # grey edges
    assert create_reader()(fill_box(create_frame(), (0, 0, 0.03, 1), (30, 85, 100)))["barrier"] == 1
    assert (
        create_reader()(fill_box(create_frame(), (0.08, 0.2, 0.1, 0.3), (251, 255, 0)))[
            "enemy_arrow"
        ]
        == 0
    )
    assert (
        create_reader()(fill_box(create_frame(), (0.065, 0.5, 0.079, 0.55), (251, 255, 0)))[
            "enemy_arrow"
        ]
        == -1
    )
    bright_grass = create_reader()(fill_box(create_frame(combo=False), (0.3, 0.8, 0.5, 0.9), 250))
    assert bright_grass["subtitle_s"] is bright_grass["prompt_s"] is None
    neon = fill_box(np.zeros((900, 1600, 3), np.uint8), (0.4, 0.4, 0.5, 0.5), (240, 40, 40))
    assert create_reader()(neon)["paused"] == 0
    assert (
        create_reader()(fill_box(create_frame(), (0.5, 0.9, 0.6, 0.92), (220, 30, 30)))["boss"]
        is None
    )


def test_sword_light_on_the_empty_bar_is_not_health():
    lit_frame = fill_box(create_frame(hp=0.4), (0.14, 0.09, 0.2, 0.13), (70, 150, 255))
    assert create_reader()(lit_frame)["hp"] == pytest.approx(0.4, abs=0.02)


def test_a_guide_arrow_has_a_direction_and_a_rectangle_has_none():
    def read_direction(*corners):
        rgb = create_frame(30, combo=False)
        cv2.polylines(rgb, [np.add(corners, (800, 400))], True, (100, 98, 104), 4)
        return create_reader()(rgb)["guide_arrow"]

    assert read_direction((0, 0), (75, 29), (0, 58)) == 1
    assert read_direction((75, 0), (0, 29), (75, 58)) == -1
    assert read_direction((0, 0), (75, 0), (75, 58), (0, 58)) == 0


def test_death_requires_low_health_and_the_death_screen():
    brown, black = (np.full((900, 1600, 3), tint, np.uint8) for tint in ((50, 18, 10), 0))
    safe, dying = create_frame(combo=False), create_frame(hp=0.1, combo=False)
    for frames, expected in (([dying, black, brown], 1), ([dying, black], 0), ([safe, brown], 0)):
        read = create_reader()
        assert [read(rgb) for rgb in frames][-1]["dead"] == expected
    assert create_reader()(brown)["dead"] == 0


def test_arena_and_icey_share_actions_readings_and_spaces():
    arena, icey = (
        tomllib.loads(list_builtin_profiles()[name].read_text()) for name in ("arena", "icey")
    )
    del arena["readings"]["cleared"]
    for profile in (arena, icey):
        del profile["readings"]["progress"]["range"]  # in each game's own pixels
    assert (arena["actions"], arena["readings"]) == (icey["actions"], icey["readings"])
    arena_env, icey_env = make_env("arena"), IceyEnv()
    assert arena_env.observation_space == icey_env.observation_space
    assert arena_env.action_space == icey_env.action_space


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"icey_hp"', '"icey_pp"', "did you mean 'icey_hp'"),
        ("[readings]", '[readings]\nx = { kind = "icey_hurt" }', "x.kind: move 'hp' above"),
        ("[readings]", '[readings]\nx = { kind = "flag", any = "hud > 0" }', "x.any: move 'hud'"),
    ],
)
def test_an_error_in_a_profile_copy_names_the_key(tmp_path, old, new, message):
    (tmp_path / "custom.toml").write_text(ICEY.text.replace(old, new))
    with pytest.raises(ProfileError, match=message):
        load_profile(tmp_path / "custom.toml")


def test_a_flag_applies_for_s_and_linger_s(tmp_path):
    flag = 'visible = { kind = "flag", when = "hud > 0", for_s = 1, linger_s = 2 }\n[rewards]'
    (tmp_path / "custom.toml").write_text(ICEY.text.replace("[rewards]", flag))
    extractor = ReadingExtractor(load_profile(tmp_path / "custom.toml"), SIZE)
    frames = [create_frame()] * 2 + [np.zeros((900, 1600, 3), np.uint8)] * 3
    values = [
        extractor.read(extractor.crop_regions(Frame(rgb)), n)["visible"]
        for n, rgb in enumerate(frames)
    ]
    assert values == [0, 1, 1, 1, 0]
