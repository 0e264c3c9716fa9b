import threading

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.envs.arena.game import Arena, Renderer
from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.envs.profile.reading_extractor import ReadingExtractor, ReadingVector
from playgym.errors import MissingDependencyError, UsageError
from playgym.vision import ocr
from playgym.vision.digits import GlyphMatcher
from playgym.vision.frame import Frame
from playgym.vision.templates import Template, write_png
from tests.support import doom_ground_truth

RED = (200, 30, 30)
SCENE = Renderer((640, 360)).draw(Arena(0))
DOOM_DIGITS = list_builtin_profiles()["freedoom"].with_suffix("") / "digits"


def make_blank_image():
    return np.full((240, 320, 3), 60, np.uint8)


def make_reader(directory, settings, size=(320, 240), **options):
    """Return a function from an image to the value of one reading on a 320x240 screen."""
    path = directory / "p.toml"
    path.write_text(
        f"{doom_ground_truth.EXAMPLE_PROFILE.read_text()}[readings]\nit = {{ {settings} }}"
    )
    extractor = ReadingExtractor(load_profile(path), size, **options)
    return lambda rgb, time_s=0.0: extractor.read(extractor.crop_regions(Frame(rgb)), time_s)["it"]


@pytest.mark.parametrize(
    ("direction", "filled"),
    [
        ("right", np.s_[20:120, 10:40]),
        ("left", np.s_[20:120, 80:110]),
        ("down", np.s_[20:50, 10:110]),
        ("up", np.s_[90:120, 10:110]),
    ],
)
def test_a_bar_reads_its_fill_despite_a_label_and_a_spark(tmp_path, direction, filled):
    settings = f'kind = "bar", box = [10, 20, 110, 120], colour = {list(RED)}'
    read, image = (
        make_reader(tmp_path, f'{settings}, direction = "{direction}"'),
        make_blank_image(),
    )
    assert read(image) == 0
    image[filled] = RED
    image[filled][10:16, 10:16] = 255
    image[65:75, 55:65] = RED
    assert read(image) == 0.3


def test_colour_fraction_scales_and_position_is_measured(tmp_path):
    image = make_blank_image()
    image[:120, 40:80] = RED
    large = image.repeat(3, axis=0).repeat(3, axis=1)
    settings = f"box = [0, 0, 0.5, 1], colour = {list(RED)}"
    assert make_reader(tmp_path, f'kind = "colour", {settings}', (960, 720))(large) == 0.125
    read_position = make_reader(tmp_path, f'kind = "position", {settings}')
    assert read_position(image) == pytest.approx(60 / 160, abs=0.005)
    assert read_position(make_blank_image()) is None


@pytest.fixture(scope="module")
def doom_font():
    return {str(digit): Template.from_file(DOOM_DIGITS / f"{digit}.png") for digit in range(10)}


def render_digits(font, text):
    image = np.random.default_rng(0).integers(45, 70, (21, 14 * len(text) + 20, 1), np.uint8)
    image = image.repeat(3, axis=2)
    for index, character in enumerate(text):
        glyph = font[character]
        left = 10 + 13 * index + (12 - glyph.size[0]) // 2
        np.copyto(
            image[1:20, left : left + glyph.size[0]], glyph.rgb, where=glyph.mask[..., None] > 0
        )
    return image


@given(st.integers(0, 999_999), st.floats(0, 0.89), st.sampled_from([(255, 0, 0), (215, 186, 69)]))
def test_digits_are_read_correctly_under_any_tint(doom_font, number, strength, tint):
    flashed = render_digits(doom_font, str(number)) * (1 - strength) + np.array(tint) * strength
    assert GlyphMatcher(doom_font).read_number(flashed.astype(np.uint8), 0.85) == number


def test_no_number_or_a_partly_hidden_one_is_unreadable(doom_font):
    glyphs = GlyphMatcher(doom_font)
    assert glyphs.read_number(render_digits(doom_font, ""), 0.85) is None
    assert glyphs.read_number(np.zeros((19, 42, 3), np.uint8), 0.85) is None
    for hidden in (np.s_[:, 23:36], np.s_[:6, 10:22]):
        image = render_digits(doom_font, "208")
        image[hidden] = 60
        assert glyphs.read_number(image, 0.85) is None


@pytest.mark.parametrize("transparent_corners", [False, True])
def test_a_template_is_found_anywhere_in_its_box(tmp_path, transparent_corners):
    badge = SCENE[20:56, 10:46]
    alpha = cv2.circle(np.zeros((36, 36), np.uint8), (18, 18), 15, 255, -1)
    write_png(tmp_path / "徽章.png", np.dstack([badge, alpha]) if transparent_corners else badge)
    read = make_reader(tmp_path, 'kind = "template", image = "徽章.png", box = [100, 0, 320, 240]')
    for left, expected in ((20, 0), (211, 1)):
        image = make_blank_image()
        image[93:129, left : left + 36] = badge
        if transparent_corners:
            image[93:129, left : left + 36][alpha == 0] = 255
        assert read(image) == expected
    assert read(SCENE[100:340, 200:520]) == 0


def test_motion_is_the_changed_fraction(tmp_path):
    read, moved = make_reader(tmp_path, 'kind = "motion"'), make_blank_image()
    moved[:60, :, 2] += 13
    moved[60:] += 12
    assert [read(make_blank_image()), read(moved), read(moved)] == [None, 0.25, 0]


@pytest.mark.parametrize("blur", [0.1, 4])
def test_scroll_tracks_panning_and_is_unreadable_at_a_scene_cut(tmp_path, blur):
    scene = cv2.GaussianBlur(SCENE, (0, 0), blur)
    read_x = make_reader(tmp_path, 'kind = "scroll", total = true')
    read_y = make_reader(tmp_path, 'kind = "scroll", axis = "y"')
    for x, y, step_down in ((0, 100, None), (7, 100, 0), (40, 95, -5), (31, 110, 15)):
        view = scene[y : y + 240, x : x + 320]
        assert read_x(view) == pytest.approx(x, abs=1)
        assert read_y(view) == pytest.approx(step_down, abs=1)
    assert read_x(make_blank_image()) is None
    read_x(view)
    assert read_x(np.random.default_rng(0).integers(0, 255, (240, 320, 3), np.uint8)) is None


def render_caption(text):
    return cv2.putText(
        make_blank_image(), text, (12, 128), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2
    )


def test_ocr_reads_text_and_numbers_without_delay_in_lockstep(tmp_path):
    assert (
        make_reader(tmp_path, 'kind = "ocr", search = true')(render_caption("GAME OVER"))
        == "GAME OVER"
    )
    assert make_reader(tmp_path, 'kind = "ocr", search = true')(make_blank_image()) is None
    read = make_reader(
        tmp_path, 'kind = "ocr", number = true, every_s = 1, box = [0, 96, 320, 140]'
    )
    assert read(render_caption("HP 1,250/2,000")) == 1250
    assert [read(render_caption("HP 75"), time_s) for time_s in (0.5, 1, 2)] == [1250, 75, 75]
    assert read(render_caption("HP 60"), 2.1) == 60


def test_ocr_does_not_block_in_real_time(tmp_path, monkeypatch):
    read, finish = make_reader(tmp_path, 'kind = "ocr"', can_wait=False), threading.Event()
    monkeypatch.setattr(ocr, "read_text", lambda rgb, search: "first")
    assert read(make_blank_image()) == "first"
    monkeypatch.setattr(ocr, "read_text", lambda rgb, search: finish.wait(30) and "second")
    assert [read(render_caption("x"), time_s) for time_s in (1, 2, 3)] == ["first"] * 3
    finish.set()
    while (value := read(render_caption("x"), 4)) == "first":
        pass
    assert value == "second"


def test_ocr_without_its_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ocr, "find_spec", lambda name: None)
    with pytest.raises(MissingDependencyError, match=r"\[ocr\]"):
        make_reader(tmp_path, 'kind = "ocr"')


def test_non_numeric_function_result_raises(tmp_path):
    with pytest.raises(UsageError, match="Return a number or None"):
        make_reader(tmp_path, 'kind = "python", call = "builtins:str"')(make_blank_image())


def test_the_vector_scales_clips_and_marks_the_unreadable():
    vector = ReadingVector(load_profile("freedoom"))
    readings = {"health": 50.0, "ammo": None, "armour": 900.0, "pickup": 0.0, "motion": 0.5}
    assert vector.encode(readings).tolist() == [0.25, -1, 1, 0, 0.5]
    assert vector.decode(vector.encode(readings)) == {**readings, "armour": 200}


@pytest.mark.parametrize("size", [(160, 90), (84, 84), (100, 56), (1280, 720)])
def test_downscaling_has_40_db_psnr_against_area_averaging(size):
    rgb = Renderer((1280, 720)).draw(Arena(0))
    shrunk = Frame(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA)).to_rgb(size)
    assert cv2.PSNR(shrunk, cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)) >= 40
