"""`playgym doctor`, `playgym calibrate` and the ICEY env, on a desktop."""

import cv2
import pytest
from typer.testing import CliRunner

from playgym.cli import app
from tests.support.desktop.virtual_desktop import read_last_json_line, wait_until


def run_cli(scenario, *args):
    """Run the CLI in the client process. Return its exit code and parsed JSON output."""
    scenario.client("from typer.testing import CliRunner; from playgym.cli import app")
    scenario.client(
        f"result = CliRunner().invoke(app, {[*args, '--json']}, catch_exceptions=False)"
    )
    return scenario.client("result.exit_code, __import__('json').loads(result.stdout)")


def get_levels(report):
    return {check["name"]: check["level"] for check in report["checks"]}


def test_doctor_reports_ready_without_side_effects(scenario):
    wait_until(
        lambda: "hud" in get_levels(run_cli(scenario, "doctor", scenario.write_profile())[1])
    )
    code, report = run_cli(scenario, "doctor", scenario.write_profile(), "--allow-input")
    names = ("window", "size", "capture", "hud", "focus", "layout", "elevation", "anti-cheat")
    assert code == 0
    assert dict.fromkeys(names, "ready").items() <= get_levels(report).items()
    assert scenario.other_window("window.focused")
    assert scenario.game.events == []


def test_doctor_sorts_checks_by_severity_and_gives_remedies(x11):
    x11.game("window.size = 400, 400")
    profile = x11.write_profile(actions='a = "pad_a"')
    args = ("doctor", profile, "--set", "take_focus=false")
    wait_until(lambda: get_levels(run_cli(x11, *args)[1])["size"] == "blocked")
    code, report = run_cli(x11, *args)
    expected = [("size", "blocked"), ("gamepad", "missing"), ("focus", "risk")]
    assert (code, report["verdict"], list(get_levels(report).items())[:3]) == (
        1,
        "blocked",
        expected,
    )
    assert all(check["remedy"] for check in report["checks"] if check["level"] != "ready")


@pytest.mark.parametrize(
    ("change", "check", "level"),
    [
        ("hide_window()", "window", "blocked"),
        ("window.minimize()", "capture", "blocked"),
        ("colour = (0, 0, 0)", "capture", "blocked"),
        ("window.size = 640, 360", "size", "risk"),
        ("draw_window = lambda: (window.get_surface().fill('grey'), window.flip())", "hud", "risk"),
    ],
)
def test_doctor_reports_each_window_problem(x11, change, check, level):
    x11.game(f"original_draw = draw_window; {change}")
    wait_until(
        lambda: get_levels(run_cli(x11, "doctor", x11.write_profile())[1]).get(check) == level
    )
    x11.game("draw_window = original_draw")


def test_doctor_without_arguments_lists_the_open_windows(x11):
    checks = {check["name"]: check for check in run_cli(x11, "doctor")[1]["checks"]}
    assert "'Notes' (python, 320x180)" in checks["windows"]["detail"]


def test_doctor_checks_private_games_and_needs_no_display(tmp_path, monkeypatch):
    def run_doctor(*args):
        result = CliRunner().invoke(app, ["doctor", *args], catch_exceptions=False)
        return result.exit_code, result.output

    monkeypatch.delenv("DISPLAY", raising=False)
    (path := tmp_path / "absent.toml").write_text(
        '[launch]\ncommand = ["absent"]\nsize = [9, 9]\npackages = ["a-game"]\n[actions]\na = []'
    )
    exit_codes = [run_doctor(*args)[0] for args in (["freedoom"], ["arena"], [], ["fredoom"])]
    assert exit_codes == [0, 0, 0, 2]
    code, output = run_doctor(str(path))
    assert (code, output.split()[:2]) == (1, ["missing", "game"])
    assert "apt-get install a-game" in output
    code, output = run_doctor("icey")
    assert code == 1
    assert "No X display" in output


def test_calibrate_waits_for_a_visible_window_and_sends_no_input(x11, tmp_path):
    x11.show_other_window((200, 150))
    wait_until(lambda: x11.other_window("window.focused"))
    x11.other_window.send_code("time.sleep(1.5); hide_window()")
    profile = x11.write_profile(tables='[reset]\nbetween_episodes = [{ press = "r" }]')
    files = ("--out", str(tmp_path / "boxes.png"), "--save-frame", str(tmp_path / "frame.png"))
    code, report = run_cli(x11, "calibrate", profile, "--steps", "3", *files)
    x11.other_window.receive_result()
    assert (code, report["size"], report["readings"]["hud"]["value"]) == (0, [320, 180], 0.5)
    assert cv2.imread(files[-1])[170, 200].tolist() == [0, 160, 0]
    assert x11.game.events == []


def test_graphics_capture_crops_to_the_client_area_of_a_covered_window(wine):
    client = wine.start_client(use_fakes=True)
    wine.attach_env(client=client, control="dry-run")
    wine.show_other_window((80, 80), always_on_top=True)
    wait_until(lambda: client("get_target()._window.get_state().hidden_reason") == "covered")
    assert client("step('noop')")["readings"] == {"hud": 0.5}
    assert client("describe_frame()")["corners"] == [[255, 0, 0], [0, 0, 255]]
    client("close()")


def test_the_icey_reflex_fights_in_arenas_window_under_wine(wine):
    wine.game("hide_window()")
    wine.other_window("hide_window()")
    (log := wine.desktop.directory / "state.jsonl").touch()
    window = ("-m", "playgym.envs.arena.window", "--size", "640x360")
    arena = wine.desktop.start_python(
        *window, "--state-file", wine.desktop.to_native_path(log), name="ICEY.exe"
    )
    wait_until(lambda: read_last_json_line(log))
    wine.client("""
from playgym.agents import make_env, play
from playgym.policies.factory import make_policy
env = make_env("icey", control="live", step_hz=20)
policy = make_policy("advance seconds=50", env)
play(env, policy, watch=lambda result: result.readings["hit"] and policy.stop())
""")
    assert read_last_json_line(log)["damage_dealt"] > 0
    wine.client("close()")
    wait_until(lambda: read_last_json_line(log)["keys"] == [])
    arena.stop()
