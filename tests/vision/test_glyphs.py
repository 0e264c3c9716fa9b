"""Glyph extraction and matching with a seven-segment font, whose digits contain one another."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from playgym.cli import app
from playgym.errors import UsageError
from playgym.tools.calibration import find_dominant_colours
from playgym.vision.digits import GlyphMatcher
from playgym.vision.glyph_extraction import GlyphCollector, save_glyphs, split_glyphs, split_strip
from playgym.vision.templates import Template
from tests.support.probe_helpers import write_probe_profile

TEXT_COLOUR = (250, 250, 120)
SEGMENTS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
STROKES = {
    **{name: np.s_[top : top + 2, :12] for name, top in zip("agd", (2, 11, 20), strict=True)},
    **{name: np.s_[2:13, left : left + 2] for name, left in zip("fb", (0, 10), strict=True)},
    **{name: np.s_[11:22, left : left + 2] for name, left in zip("ec", (0, 10), strict=True)},
}


def render_number(text, background_seed=0):
    noise = np.random.default_rng(background_seed).integers(0, 110, (3, 12, 3), np.uint8)
    image = cv2.resize(noise, (170, 24))
    for index, digit in enumerate(text):
        for segment in SEGMENTS[int(digit)]:
            image[:, 4 + 16 * index :][STROKES[segment]] = TEXT_COLOUR
    return image


@pytest.fixture(scope="module")
def font(tmp_path_factory):
    directory = tmp_path_factory.mktemp("font")
    save_glyphs(
        split_glyphs(render_number("0123456789"), 10, TEXT_COLOUR, 60), "0123456789", directory
    )
    return GlyphMatcher({path.stem: Template.from_file(path) for path in directory.iterdir()})


@given(st.text("0123456789", min_size=1, max_size=9), st.integers(0, 99))
def test_seven_segment_number_is_read_on_any_background(font, text, background_seed):
    assert font.read_number(render_number(text, background_seed), 0.85) == int(text)


@pytest.mark.parametrize(
    ("text", "occlusion"), [("181", np.s_[:, 19:34]), ("80", np.s_[:9, 20:27])]
)
def test_partly_occluded_digit_is_not_read_as_another_digit(font, text, occlusion):
    image = render_number(text)
    image[occlusion] = 50
    assert font.read_number(image, 0.85) is None


def test_collector_deduplicates_sorts_by_frequency_and_drops_noise():
    collector = GlyphCollector(TEXT_COLOUR, 60)
    for background_seed in range(5):
        image = render_number("808081", background_seed)
        image[5, 6] = TEXT_COLOUR if background_seed > 1 else 0  # persistent noise on the first 8
        image[3 : 5 + background_seed, 150] = TEXT_COLOUR
        collector.add_image(image)
    glyphs = split_strip(collector.build_strip())
    expected = split_glyphs(render_number("801"), 3, TEXT_COLOUR, 60)
    assert sorted(glyph[..., 3].tobytes() for glyph in glyphs) == sorted(
        glyph[..., 3].tobytes() for glyph in expected
    )
    assert glyphs[-1].shape == expected[-1].shape


def test_save_glyphs_skips_keeps_existing_files_and_rejects_wrong_labels(tmp_path):
    glyphs = split_glyphs(render_number("353"), 3, TEXT_COLOUR, 60)
    assert save_glyphs(glyphs, "3 ? 3", tmp_path) == [tmp_path / "3.png"]
    assert save_glyphs(glyphs, "353", tmp_path) == [tmp_path / "5.png"]
    for text, message in (("959", "both 3 and 9"), ("35", "3 glyphs, but 2"), ("3x3", "digits")):
        with pytest.raises(UsageError, match=message):
            save_glyphs(split_glyphs(render_number("353", 1), 3, TEXT_COLOUR, 60), text, tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_dominant_colours_include_text_colour():
    image = render_number("1")
    image[image[..., 0] == TEXT_COLOUR[0], 2] = np.arange(40) + TEXT_COLOUR[2]
    assert any(
        colour[:2] == list(TEXT_COLOUR[:2]) for colour, _ in find_dominant_colours(image, 60)
    )


def test_calibrate_measures_fps_and_writes_image_after_crash(tmp_path):
    arguments = [
        "calibrate",
        str(write_probe_profile(tmp_path)),
        "--out",
        str(output_path := tmp_path / "out.png"),
    ]
    assert "draws at 50 fps" in CliRunner().invoke(app, arguments).output
    output_path.unlink()
    result = CliRunner().invoke(app, [*arguments, "--steps", "5", "--policy", "crash"])
    assert result.exit_code == 1 and "crashed on purpose" in result.output and output_path.exists()
