import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.envs.profile.conditions import parse_condition
from playgym.errors import ProfileError
from tests.support import doom_ground_truth

MINIMAL = doom_ground_truth.EXAMPLE_PROFILE.read_text()
FREEDOOM = list_builtin_profiles()["freedoom"]
BAR = '[readings]\nhp = { kind = "bar", colour = [1, 2, 3] }\n'


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("我的 games")
    shutil.copytree(FREEDOOM.with_suffix(""), directory / "freedoom")
    (directory / "broken.png").write_text("not a picture")
    return directory


def load_content(directory, content):
    path = directory / "游戏 1.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_profile(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["ctrl"]', '["crtl"]', "actions.fire.hold[0]: unknown key 'crtl'; did you mean 'ctrl'?"),
        ("[step]", "[steps]", "steps: unknown key 'steps'; did you mean 'step'?"),
        ("frames =", "frame =", "step.frame: unknown key 'frame'; did you mean 'frames'?"),
        ("frames = 4", "frames = 0", "step.frames: it should be greater than or equal to 1, got 0"),
        ("frames = 4", "frames = 4\nFrames = 2", "step.Frames: 'frames' is given twice"),
        ("fps = 35", "fps = nan", "step.fps: it should be a finite number"),
        ("size = [320, 240]", "", "launch.size: missing"),
        ("size = [320, 240]", 'size = "320x240"', "launch.size: it should be a list"),
        ("size = [320, 240]", "size = [99999, 240]", "launch.size[0]: it should be less"),
        ("[reset]", '[launch.files]\n"../x" = ""\n[reset]', "not a path inside the game's home"),
        ("wait_s = 4.0", "after_launch = [{ relaunch = true }]", "after_launch[0].relaunch: "),
        ("noop = []", "noop = { point = [400, 1] }", "actions.noop.point: [400.0, 1.0] is outside"),
        ("fps = 35", "fps = 35 frames", "not valid TOML: Expected newline"),
    ],
)
def test_validation_error_has_file_key_and_hint(directory, old, new, message):
    assert old in MINIMAL
    with pytest.raises(ProfileError) as caught:
        load_content(directory, MINIMAL.replace(old, new))
    assert str(caught.value).startswith(f"{directory / '游戏 1.toml'}: ") and message in str(
        caught.value
    )


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            BAR.replace('"bar"', '"bars"'),
            "readings.hp.kind: unknown kind 'bars'; did you mean 'bar'",
        ),
        (
            BAR.replace("colour", "colur"),
            "readings.hp.colur: unknown key 'colur'; did you mean 'colour'",
        ),
        (
            BAR.replace("}", ', direction = "rigth" }'),
            "hp.direction: unknown value 'rigth'; did you",
        ),
        (
            BAR.replace("}", ", box = [0, 0, 321, 5] }"),
            "hp.box: [0.0, 0.0, 321.0, 5.0] reaches out",
        ),
        (
            BAR.replace("}", ", box = [9, 9, 5, 20] }"),
            "hp.box: a box is [left, top, right, bottom]",
        ),
        (BAR.replace("}", ', requires = "hp > 0" }'), "hp.requires: move 'hp' above"),
        (
            BAR + '[rewards]\nr = { reading = "hpp" }',
            "r.reading: unknown reading 'hpp'; did you mean 'hp'",
        ),
        (
            BAR + '[ends]\nd = { when = "HP < 1" }',
            "ends.d.when: unknown reading 'HP'; did you mean 'hp'",
        ),
        (BAR + '[ends]\nd = { when = "hp = 1" }', "ends.d.when[0]: unknown test '='; did you mean"),
        (BAR + '[ends]\nd = { when = "hp < 1 and hp > 0" }', "put them in a list"),
        (BAR + '[ends]\nd = { when = "hp contains x" }', "'hp' is a number"),
        (BAR + "[ends]\nd = { when = \"__import__('os')\" }", "expected a condition"),
        ("[ends]\nd = { reward = 1 }", "ends.d.when: missing"),
        ('[readings]\nt = { kind = "ocr" }\n[rewards]\nr = { reading = "t" }', "'t' is text"),
        ('[readings]\nt = { kind = "template", image = "broke.png" }', "did you mean 'broken.png'"),
        ('[readings]\nt = { kind = "template", image = "broken.png" }', "is not a valid image"),
        (
            '[readings]\nn = { kind = "digits", glyphs = "freedoom" }',
            "has none of 0.png to 9.png",
        ),
        (
            '[readings.n]\nkind = "digits"\nglyphs = "freedoom/digits"\nbox = [0, 0, 40, 9]',
            "needs 12x19",
        ),
        (
            '[rewards]\nr = { call = "math:sqr" }',
            "r.call: unknown function 'sqr'; did you mean 'sqrt'",
        ),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("#" * 2**20, "at most 1 MB"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_reading_reward_or_end_is_reported(directory, tables, message):
    with pytest.raises(ProfileError) as caught:
        load_content(directory, MINIMAL + tables)
    assert message in str(caught.value)


def test_an_unknown_profile_names_the_nearest():
    with pytest.raises(ProfileError, match="did you mean 'freedoom'"):
        load_profile("freedom")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + MINIMAL.encode(),
        MINIMAL.replace("\n", "\r\n"),
        MINIMAL.replace("[step]", "[Step]").replace("fps", "FPS"),
        MINIMAL.replace('["ctrl"]', '" Left Ctrl "').replace('["left"]', '["LEFT"]'),
        "# 毁灭战士\n" + MINIMAL,
    ],
    ids=["bom", "crlf", "case", "key names", "chinese"],
)
def test_bom_line_endings_and_case_do_not_affect_the_profile(directory, content):
    assert dict(load_content(directory, content)) == dict(load_content(directory, MINIMAL))


def test_non_utf8_encoding_is_reported(directory):
    with pytest.raises(ProfileError, match="Save it as UTF-8"):
        load_content(directory, MINIMAL.encode("utf-16"))


def test_names_may_be_chinese(directory):
    tables = '"开火" = "ctrl"\n' + BAR.replace("hp", '"生命"') + '[ends."死亡"]\nwhen = "生命<=0"'
    profile = load_content(directory, MINIMAL + tables)
    assert profile.actions["开火"].hold == ("ctrl",)
    assert profile.ends["死亡"].when[0].is_met({"生命": 0.0})


NUMBERS = st.floats(-1e9, 1e9).map(lambda number: round(number, 4))


@given(NUMBERS, NUMBERS, st.sampled_from(["", " ", "  "]))
def test_comparisons_match_python_operators(value, limit, gap):
    expected_results = {"<": value < limit, "<=": value <= limit, "==": value == limit}
    expected_results |= {">=": value >= limit, ">": value > limit, "!=": value != limit}
    for test, expected in expected_results.items():
        condition = parse_condition(f"{gap}hp{gap}{test}{gap}{limit}{gap}")
        assert condition.is_met({"hp": value}) == expected
        assert not condition.is_met({"hp": None})
        assert parse_condition(str(condition)) == condition


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("t contains 'Game Over'", "* GAMEOVER *", True),
        ("t contains 胜利", "失败", False),
        ("t contains none", None, False),
        ("t unreadable", None, True),
        ("t unreadable", 0.0, False),
        ("t readable", 0.0, True),
    ],
)
def test_keyword_conditions(text, value, expected):
    assert parse_condition(text).is_met({"t": value}) == expected
