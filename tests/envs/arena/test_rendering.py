"""Arena's rendered frames, checked against its ground-truth state."""

import copy
import math
import pickle
from collections import Counter
from functools import cache
from itertools import pairwise

import cv2
import numpy as np
import pytest

from playgym.envs.arena.game import Arena, Renderer
from playgym.envs.arena.game.rendering import palette
from tests.support.arena_helpers import (
    hold_keys,
    iter_frames,
    play_to_door,
    play_to_station,
    play_until,
    play_until_dead,
    tap_key,
)

SIZES = [(480, 270), (640, 360), (854, 480), (1600, 900), (1920, 1080)]
BANNER_BOX = (0.08, 0.30, 0.20, 0.48)
parametrize_sizes = pytest.mark.parametrize("size", SIZES, ids=lambda size: f"{size[0]}x{size[1]}")


@cache
def sample_games() -> list[Arena]:
    """Return game snapshots from a whole level, covering every prompt."""
    sampled = (game for game in iter_frames(Arena(3)) if game.frame % 13 == 0)
    games = [pickle.loads(pickle.dumps(game)) for game in sampled if game.screen == "play"]
    return [*games, play_to_door(), play_to_station()]


@cache
def create_menu_games() -> dict[str, Arena]:
    paused, upgrading = play_until(lambda state: state.combo > 9), play_to_station()
    tap_key(paused, "escape")
    tap_key(upgrading, "enter")
    cleared = play_until(lambda state: state.screen == "cleared")
    return {arena.screen: arena for arena in (paused, upgrading, play_until_dead(), cleared)}


def iter_rendered_frames(size, group_key=lambda _: None, count=40):
    """Yield (state, frame) pairs from across the level: about `count` per `group_key` value."""
    groups, renderer = {}, Renderer(size)
    for game in sample_games():
        groups.setdefault(group_key(game.state()), []).append(game)
    count = max(3, count * 480 // size[0])
    for games in groups.values():
        for game in games[:: max(1, len(games) // count)]:
            yield game.state(), renderer.draw(game)


def crop_box(frame, box):
    height, width = frame.shape[:2]
    rows = slice(math.floor(box[1] * height), math.ceil(box[3] * height))
    return frame[rows, math.floor(box[0] * width) : math.ceil(box[2] * width)]


def split_channels(frame, box=(0, 0, 1, 1)):
    return [channel.astype(np.int16) for channel in cv2.split(crop_box(frame, box))]


def compute_luma(frame, box=(0, 0, 1, 1)):
    return cv2.cvtColor(crop_box(frame, box), cv2.COLOR_RGB2GRAY)


def match_colour(frame, colour, tolerance=20):
    return cv2.inRange(frame, np.subtract(colour, tolerance), np.add(colour, tolerance)) > 0


def find_colour_pixels(frame, colour):
    """Return the x and the y, as fractions, of the pixels of a colour."""
    rows, columns = np.nonzero(match_colour(frame, colour))
    return (columns + 0.5) / frame.shape[1], (rows + 0.5) / frame.shape[0]


def measure_hud_fraction(frame):
    return (compute_luma(frame, (0.03, 0.047, 0.32, 0.171)) > 150).mean()


def measure_hp_fraction(frame):
    r, g, b = split_channels(frame, (0.075, 0.104, 0.25, 0.117))
    return ((b > r + 25) & (b > 60) & (r < g) & (g < b + 40)).mean()


def compute_boss_bar_mask(frame):
    r, g, b = split_channels(frame, (0.15, 0.893, 0.86, 0.925))
    return (r > 100) & (r - np.maximum(g, b) > 45)


def has_red_line(frame, longest_mean_run=2.4):
    r, g, b = split_channels(frame)
    red, width = (r > 150) & (g < 110) & (b < 110) & (r - g > 60), frame.shape[1]
    counts = red.sum(axis=1)
    rows = np.flatnonzero((counts >= 18 * width / 480) & (counts <= 0.32 * width))
    for band in np.split(rows, np.flatnonzero(np.diff(rows) > 2) + 1):
        if len(band) and band[-1] - band[0] + 1 >= max(2, round(5 * width / 1280)):
            runs = (np.diff(red[band].astype(np.int8), prepend=0) == 1).sum()
            if counts[band].sum() / runs * 480 / width <= longest_mean_run:
                return True
    return False


def is_upgrade_screen(frame):
    return (compute_luma(frame) < 60).mean() >= 0.78 and compute_luma(
        frame, (0.46, 0.244, 0.78, 0.534)
    ).mean() >= 90


def find_keycaps(frame):
    grey = compute_luma(frame)
    height, width = grey.shape
    _, _, boxes, _ = cv2.connectedComponentsWithStats((grey < 62).astype(np.uint8))
    return [
        ((x + w / 2) / width, (y + h / 2) / height)
        for x, y, w, h, area in boxes[1:].tolist()
        if 0.022 <= w / width <= 0.075 and 0.72 <= w / h <= 1.38 and area > 0.68 * w * h
        if 0.012 <= (grey[y : y + h, x : x + w] > 185).mean() <= 0.12
    ]


def test_draw_returns_new_array_that_depends_only_on_state():
    renderer = Renderer((480, 270))
    for game in [*sample_games()[::20], *create_menu_games().values()]:
        renderer.draw(game)[:] = 0
        frame = renderer.draw(game)
        assert (frame.shape, frame.dtype) == ((270, 480, 3), np.uint8)
        assert np.array_equal(frame, Renderer((480, 270)).draw(copy.deepcopy(game)))


def test_size_below_minimum_is_rejected():
    with pytest.raises(ValueError, match=r"\(16, 9\)"):
        Renderer((16, 9))


@parametrize_sizes
def test_hud_matches_state(size):
    for state, frame in iter_rendered_frames(size):
        if state.sword_flash:
            continue
        assert measure_hud_fraction(frame) == pytest.approx(0.084, abs=0.018)
        assert measure_hp_fraction(frame) == pytest.approx(0.926 * state.hp, abs=0.007)
        r, g, b = split_channels(frame, (0.075, 0.1203, 0.137, 0.142))
        shield = ((r > 140) & (g > 110) & (b < 110) & (r - b > 60) & (g - b > 40)).mean()
        assert shield == pytest.approx(0.176 * state.shield, abs=0.01)
        r, g, b = split_channels(frame, (0.075, 0.176, 0.235, 0.27))
        combo = ((r > 170) & (g > 120) & (b < 110) & (r - b > 90) & (g - b > 50)).mean()
        assert 0.006 <= combo <= 0.033 if state.combo else combo == 0
        assert match_colour(crop_box(frame, (0.85, 0.06, 0.88, 0.1)), palette.MONEY).any()


@parametrize_sizes
def test_boss_bar_matches_state(size):
    for state, frame in iter_rendered_frames(size, lambda state: state.boss_hp is None, count=12):
        red = compute_boss_bar_mask(frame)
        best_row = red[red.sum(axis=1).argmax()]
        if state.boss_hp is None:
            assert best_row.mean() < 0.05
        else:
            assert best_row.sum() / size[0] / 0.629 == pytest.approx(state.boss_hp, abs=0.03)


@parametrize_sizes
def test_barriers_and_arrows_match_state(size):
    for state, frame in iter_rendered_frames(
        size, lambda state: (state.barrier, state.enemy_arrow), count=8
    ):
        for strip in ((0, 0.171, 0.03, 0.845), (0.97, 0.171, 1, 0.845)):
            r, g, b = split_channels(frame, strip)
            cyan = ((g + b - r) / 2).mean() >= 55 and compute_luma(frame, strip).mean() >= 40
            assert cyan == state.barrier
        xs, _ = find_colour_pixels(frame, palette.ENEMY_ARROW)
        if state.enemy_arrow is None:
            assert len(xs) == 0
        else:
            expected = 0.072 if state.enemy_arrow == "left" else 0.928
            assert xs.mean() == pytest.approx(expected, abs=0.006)
            assert 0.01 <= np.ptp(xs) <= 0.025


@parametrize_sizes
def test_execute_keycap_matches_state(size):
    for state, frame in iter_rendered_frames(
        size, lambda state: state.execute_prompt is None, count=10
    ):
        assert match_colour(frame, palette.EXECUTE_RIM).any() == (state.execute_prompt is not None)
        if state.execute_prompt is not None:
            assert pytest.approx(state.execute_prompt, abs=0.005) in find_keycaps(frame)


@parametrize_sizes
def test_interaction_prompts_and_subtitles_match_state(size):
    for state, frame in iter_rendered_frames(
        size, lambda s: (s.interaction_prompt, s.subtitle), count=6
    ):
        assert match_colour(frame, palette.DOOR_PROMPT).any() == (
            state.interaction_prompt == "door"
        )
        if state.interaction_prompt:
            assert (compute_luma(frame, (0.40, 0.455, 0.95, 0.741)) > 235).mean() >= 0.0007
        if state.interaction_prompt or not (state.combo or state.barrier):
            bright = (compute_luma(frame, (0.30, 0.35, 0.99, 0.90)) > 200).mean()
            assert (bright >= 0.0008) == (state.interaction_prompt is not None)
        white = (compute_luma(frame, (0.12, 0.689, 0.88, 0.948)) > 225).mean()
        assert (white >= 0.02) == (state.subtitle is not None)


@parametrize_sizes
def test_each_screen_triggers_only_its_own_detector(size):
    renderer = Renderer(size)
    menu_frames = [(screen, renderer.draw(arena)) for screen, arena in create_menu_games().items()]
    for screen, frame in menu_frames + [
        ("play", frame) for _, frame in iter_rendered_frames(size, count=16)
    ]:
        assert (
            measure_hud_fraction(frame) >= 0.02
            if screen in ("play", "upgrade")
            else measure_hud_fraction(frame) == 0
        )
        assert has_red_line(frame) == (screen == "pause")
        assert is_upgrade_screen(frame) == (screen == "upgrade")
        for banner_screen, colour in (
            ("dead", palette.DEAD_BANNER),
            ("cleared", palette.CLEARED_BANNER),
        ):
            fraction = match_colour(crop_box(frame, BANNER_BOX), colour, 12).mean()
            assert fraction == 1 if screen == banner_screen else fraction < 0.05


def test_pause_warning_scrolls_and_stays_visible():
    arena, renderer, lines = copy.deepcopy(create_menu_games()["pause"]), Renderer((480, 270)), []
    for _ in range(20):
        hold_keys(arena, [], 30)
        lines.append(renderer.draw(arena))
    assert all(has_red_line(frame) for frame in lines)
    assert not any(
        np.array_equal(previous_frame, next_frame) for previous_frame, next_frame in pairwise(lines)
    )


def test_flashes_and_sparks_occasionally_corrupt_readings():
    counts = Counter()
    for state, frame in iter_rendered_frames((480, 270), count=len(sample_games())):
        hp_is_wrong = abs(measure_hp_fraction(frame) / 0.926 - state.hp) > 0.03
        assert state.sword_flash or not hp_is_wrong
        assert not has_red_line(frame)
        counts["hp"] += hp_is_wrong
        counts["boss"] += state.boss_hp is None and compute_boss_bar_mask(frame).any()
        counts["pause"] += state.boss_hp is None and has_red_line(frame, math.inf)
    assert all(0 < counts[name] < 0.15 * len(sample_games()) for name in ("hp", "boss", "pause")), (
        counts
    )


def test_colour_alone_locates_the_player_and_the_enemies():
    for state, frame in iter_rendered_frames((480, 270), count=len(sample_games())):
        xs, ys = find_colour_pixels(frame, palette.PLAYER)
        assert len(xs) >= 20
        assert abs(xs.mean() - state.player[0]) < 0.035
        assert abs(ys.mean() - state.player[1]) < 0.1
        xs, _ = find_colour_pixels(frame, palette.ENEMY)
        enemies = np.array([enemy.position[0] for enemy in state.enemies])
        assert (abs(xs[:, None] - enemies).min(axis=1, initial=1) < 0.09).all()
        for x in enemies[(enemies > 0.03) & (enemies < 0.97)]:
            assert (abs(xs - x) < 0.05).sum() >= 10 or abs(x - state.player[0]) < 0.05


@pytest.mark.parametrize("size", SIZES[:2])
def test_the_deck_scrolls_with_the_camera(size):
    arena, renderer, views = Arena(3), Renderer(size), []
    tap_key(arena, "enter")
    hold_keys(arena, ["d"], 20)
    for _ in range(10):
        camera_x = hold_keys(arena, ["d"], 4).camera_x
        views.append(
            (camera_x, compute_luma(renderer.draw(arena), (0.05, 0.9, 0.95, 1)).astype(np.float32))
        )
    for (before, old), (after, new) in pairwise(views):
        (shift, _), _ = cv2.phaseCorrelate(new, old)
        assert after > before
        assert shift == pytest.approx((after - before) * size[0], abs=1.2)
