"""Tracking, and the reflexes of a `[reflexes]` table."""

import cv2
import numpy as np
import pytest

from benchmarks.reflexes import count_bolt_hits, write_reflex_profile
from playgym.agents import make_env, play
from playgym.envs.arena.game import Arena, Renderer
from playgym.envs.profile import load_profile
from playgym.errors import ProfileError
from playgym.policies import make_policy
from playgym.policies.generic_reflex import GenericReflex
from playgym.vision.frame import resize_area
from playgym.vision.templates import write_png
from playgym.vision.tracking import Camera, Detection, Tracker, spots
from tests.support.arena_helpers import hold_keys, play_until, tap_key
from tests.support.attached_arena import make_icey_env

STEP_S = 1 / 15
NOISE = np.random.default_rng(0).integers(0, 255, (400, 800, 3), np.uint8)
GROUND = 60 + cv2.GaussianBlur(NOISE, (0, 0), 1.2) // 2
GREEN, PINK, RED = (0, 255, 0), (255, 120, 220), (255, 0, 0)


def render_view(camera=(0, 0), *objects):
    """Return a 160x90 crop of the ground, with squares at level coordinates."""
    x, y = 200 + camera[0], 100 + camera[1]
    level = GROUND.copy()
    for left, top, colour in objects:
        level[100 + top : 104 + top, 200 + left : 204 + left] = colour
    return level[y : y + 90, x : x + 160]


def track_objects(images):
    camera, tracker = Camera(), Tracker()
    return [tracker.update(spots(camera.movers(rgb)), STEP_S, camera.shift) for rgb in images]


def make_reflex(directory, table):
    return GenericReflex(load_profile(write_reflex_profile(directory, "arena", table)))


def get_action_sequence(policy, images):
    names, empty = list(load_profile("arena").actions), np.full(20, -1, np.float32)
    return [names[policy({"image": rgb, "readings": empty})] for rgb in images]


@pytest.mark.parametrize("pan", [(0, 0), (5, 0), (-7, 0), (3, 2)])
def test_a_bullet_keeps_its_speed_and_scenery_is_ignored_however_the_camera_pans(pan):
    images = [
        render_view((pan[0] * n, pan[1] * n), (100 - 4 * n, 40, (255,) * 3), (80, 70, RED))
        for n in range(8)
    ]
    tracks = track_objects(images)[4:]
    assert [len(objects) for objects in tracks] == [1] * 4
    (bullet,) = tracks[-1]
    assert bullet.is_bullet and len({objects[0].number for objects in tracks}) == 1
    assert (bullet.vx, bullet.vy) == pytest.approx((-4 / 160 / STEP_S, 0), abs=0.06)


def test_parallax_layers_are_not_tracked():
    game, renderer, images = Arena(0), Renderer((640, 360)), []
    tap_key(game, "enter")
    while not hold_keys(game, ["d"], 4).barrier:
        images.append(resize_area(renderer.draw(game), (160, 90)))
    away_from_the_player = [
        t for objects in track_objects(images) for t in objects if abs(t.x - 0.5) > 0.12
    ]
    assert len(images) > 20 and len(away_from_the_player) <= 2


def test_track_ids_survive_crossing_and_missed_detections():
    tracker = Tracker()
    for n in range(12):
        detections = (
            []
            if n in (8, 9)
            else [Detection(0.05 * n, 0.3, 0.02), Detection(0.53 - 0.05 * n, 0.31, 0.02)]
        )
        objects = tracker.update(detections, STEP_S)
    assert [(track.number, round(track.x, 2)) for track in objects] == [(0, 0.55), (1, -0.02)]


def test_only_what_will_hit_is_dodged_and_what_can_be_parried_is_parried(tmp_path):
    table = 'dodge = { action = "dash" }\nparry = { action = "light", colour = [255, 120, 220] }'

    def get_reactions(start, speed, top, colour):
        images = [render_view((0, 0), (start + speed * n, top, colour)) for n in range(14)]
        return set(get_action_sequence(make_reflex(tmp_path, table), images)) - {"noop"}

    assert get_reactions(140, -4, 63, (255,) * 3) == {"dash"}
    assert get_reactions(140, -4, 63, PINK) == {"light"}
    assert get_reactions(84, 4, 63, (255,) * 3) == set()  # the player's own shot
    assert get_reactions(140, -4, 43, (255,) * 3) == set()  # it passes overhead


@pytest.mark.parametrize("hazard", ["colour = [255, 0, 0]", "gaps = true"])
def test_hazards_and_gaps_ahead_are_jumped_but_not_those_behind(tmp_path, hazard):
    table = f'navigate = {{ action = "right" }}\navoid = {{ action = "jump_right", {hazard} }}'

    def get_reaction(left):
        rgb = render_view()
        rgb[70:, left : left + 12] = 0
        rgb[70:73, left : left + 12] = RED
        return get_action_sequence(make_reflex(tmp_path, table), [rgb])

    assert (get_reaction(100), get_reaction(50)) == (["jump_right"], ["right"])


@pytest.mark.parametrize("player_config", ["colour = [56, 240, 170]", 'image = "hero.png"'])
def test_the_player_is_found(tmp_path, player_config):
    game, renderer = Arena(0), Renderer((640, 360))
    write_png(tmp_path / "hero.png", renderer.draw(game)[220:268, 248:288])
    policy = make_reflex(tmp_path, f"player = {{ {player_config} }}")
    hold_keys(game, ["a"], 40)
    tap_key(game, "d")
    state = hold_keys(game, [], 20)
    get_action_sequence(policy, [resize_area(renderer.draw(game), (160, 90))])
    assert policy.player_position[0] == pytest.approx(state.player[0], abs=0.03)


def test_navigating_tries_the_stuck_action_and_then_opens_the_door(tmp_path):
    game = play_until(lambda state: state.progress > 0.7 and not state.barrier)
    rule = 'action = "right", stuck = "noop", interact = "confirm", when = "prompt_s > 1"'
    env, policy, reasons = (
        make_icey_env(game),
        make_reflex(tmp_path, f"navigate = {{ {rule} }}"),
        [],
    )
    play(env, policy, max_steps=120, watch=lambda _: reasons.append(policy.reason.split(":")[0]))
    assert list(dict.fromkeys(reasons[1:])) == ["navigate", "stuck", "interact"]
    assert game.state().door_open


@pytest.mark.parametrize("colour", ["", ", colour = [255, 56, 44], tolerance = 90"])
def test_dodging_takes_fewer_of_arenas_bolts(tmp_path, colour):
    standing = count_bolt_hits(tmp_path, "", range(3))
    dodging = count_bolt_hits(
        tmp_path, f'dodge = {{ action = "jump", within = 0.13{colour} }}', range(3)
    )
    assert dodging <= standing / 2 > 0


def test_a_profile_with_only_the_table_has_a_reflex(tmp_path):
    path = write_reflex_profile(tmp_path, "arena", 'navigate = { action = "right" }')
    path.write_text(path.read_text().replace('reflex = "icey"', ""))
    assert isinstance(make_policy("reflex", make_env(str(path))), GenericReflex)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('dodge = { action = "dahs" }', "reflexes.dodge.action: .* did you mean 'dash'"),
        ('avoid = { action = "jump" }', "reflexes.avoid.colour: missing"),
        ('parry = { action = "light" }', "reflexes.parry.colour: missing"),
        ('when = "hdu > 0"', "reflexes.when: .* did you mean 'hud'"),
        ('navigate = { action = "right", interact = "confirm" }', "go together"),
    ],
)
def test_invalid_reflexes_table_is_reported(tmp_path, table, message):
    with pytest.raises(ProfileError, match=message):
        make_reflex(tmp_path, table)
