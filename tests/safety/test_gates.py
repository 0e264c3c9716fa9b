"""Input interlocks, with xdotool simulating the user, on X11 and under Wine."""

import pytest

from tests.support.desktop.virtual_desktop import RemoteError, wait_until


def test_no_input_is_sent_without_consent_or_in_a_dry_run(x11):
    with pytest.raises(RemoteError, match=r"ConsentError.*--allow-input"):
        x11.attach_env(control=None)
    x11.attach_env(control="dry-run")
    info = x11.step("click")
    assert (info["gate"], info["sent"], info["held"]) == ("dry_run", "", "")
    x11.client("close()")
    assert x11.other_window("window.focused")
    assert x11.game.events == x11.other_window.events == []
    attached, refused, stopped = x11.read_audit_log()
    assert (attached["control"], stopped["event"]) == ("dry-run", "stop")
    assert (refused["reason"], refused["held"]) == ("dry_run", ["mouse_left"])


@pytest.mark.parametrize(
    ("scenario", "action"),
    [
        *(("x11", action) for action in ("key F12", "key d", "click 3", "mousemove 300 200")),
        *((platform, "mousemove_relative 9 9") for platform in ("x11", "wine")),
        ("wine", "key d"),
    ],
    indirect=["scenario"],
)
def test_user_input_between_steps_latches_a_takeover(scenario, action):
    scenario.attach_env()
    scenario.hold_right()
    scenario.send_user_input(*action.split())
    wait_until(lambda: "d" not in scenario.game.held, 5)
    scenario.step_until(gate="takeover")
    scenario.game.events.clear()
    for code in ["reset()"] + ["close(); reset()"] * (action == "key F12"):
        scenario.client(code)
        info = scenario.step("right")
        assert (info["gate"], info["sent"], info["held"]) == ("takeover", "", "")
    assert "d" not in scenario.game.presses


def test_resume_clears_a_takeover_and_the_audit_log_records_it(x11):
    x11.attach_env()
    x11.hold_right()
    x11.send_user_input("key", "x")
    x11.step_until("right", gate="takeover")
    x11.client("get_target().resume()")
    x11.hold_right()
    x11.client("close()")
    records = [
        (line["event"], line.get("reason"), line.get("held")) for line in x11.read_audit_log()
    ]
    records = [line for line in records if line[1] in (None, "takeover")]
    act_record = ("act", None, ["d"])
    assert records[1:-1] == [act_record, ("refuse", "takeover", ["d"]), act_record]
    assert (records[0][0], records[-1][0]) == ("attach", "stop")


def test_shift_f12_resumes_unless_that_shift_caused_the_takeover(scenario):
    def is_takeover_latched():
        return {scenario.step("right")["gate"] for _ in range(20)} == {"takeover"}

    def press_shift_f12(condition):
        scenario.send_user_input("keydown", "shift", "key", "F12")
        try:
            wait_until(condition, 10)
        finally:
            scenario.send_user_input("keyup", "shift")

    scenario.attach_env()
    scenario.hold_right()
    press_shift_f12(lambda: scenario.step_until(gate="takeover") and is_takeover_latched())
    scenario.send_user_input("key", "F12")
    assert is_takeover_latched()
    press_shift_f12(lambda: scenario.step()["gate"] != "takeover")
    scenario.hold_right()


def test_f12_latches_before_any_input_is_sent(scenario):
    scenario.attach_env(take_focus=False)
    scenario.send_user_input("key", "F12")
    scenario.step_until(gate="takeover")


def test_sent_input_does_not_reset_the_unattended_timeout_across_runs(scenario):
    scenario.client("attach.UNATTENDED_TIMEOUT_S = 3")
    try:
        scenario.attach_env()
        wait_until(lambda: "unattended" in [scenario.step(a)["gate"] for a in ("click", "right")])
        wait_until(lambda: not scenario.game.held)
        scenario.attach_env(unattended=True)
        scenario.hold_right()
        assert scenario.attach_env()["gate"] == "unattended"
    finally:
        scenario.client("attach.UNATTENDED_TIMEOUT_S = 180")


def test_an_anticheat_started_after_attach_blocks_input(scenario):
    scenario.attach_env(
        scenario.write_profile('executable = "icey"\nanticheat = "Watchful Eye.exe"')
    )
    scenario.hold_right()
    anticheat = scenario.desktop.start_python("-c", "input()", name="Watchful Eye.exe")
    wait_until(lambda: not scenario.game.held)
    assert scenario.step_until("right", gate="anticheat")["sent"] == ""
    anticheat.stop()
    scenario.hold_right()


def test_a_second_controller_is_refused_and_a_killed_one_releases_keys(scenario):
    first_client = scenario.start_client()
    scenario.attach_env(client=first_client)
    with pytest.raises(RemoteError, match="BusyError"):
        scenario.attach_env(scenario.write_profile('title = "艾希*"'))
    scenario.attach_env(control="dry-run")
    wait_until(lambda: first_client("step('click')")["held"] == "mouse_left")
    first_client("get_target().send(attach.Controls(('d', 'mouse_left')))")
    wait_until(lambda: scenario.game.held == {"d", "button 1"})
    first_client.stop()
    wait_until(lambda: not scenario.game.held and scenario.other_window("window.focused"), 5)
    scenario.attach_env()
    scenario.hold_right()


def test_keys_are_released_when_the_input_process_is_killed(scenario):
    scenario.attach_env()
    scenario.hold_right()
    (input_process,) = scenario.desktop.find_input_processes()
    input_process.kill()
    assert "input process exited" in scenario.step_until("right", truncated=True)["error"]
    wait_until(lambda: not scenario.game.held)
    scenario.client("reset()")
    (input_process,) = scenario.desktop.find_input_processes()
    input_process.kill()  # between episodes
    scenario.client("reset()")
    scenario.hold_right()


def test_keys_are_released_when_all_python_processes_are_killed(scenario):
    client = scenario.start_client()
    scenario.attach_env(client=client)
    wait_until(lambda: client("step('right')")["held"] and scenario.game.held)
    (input_process,) = scenario.desktop.find_input_processes()
    input_process.suspend()
    client.stop()
    input_process.kill()
    wait_until(lambda: not scenario.game.held)


def test_keys_are_released_after_the_stall_timeout(x11):
    x11.client("attach._STALL_TIMEOUT_S = 0.5")
    x11.attach_env()
    x11.client("attach._STALL_TIMEOUT_S = 8")
    x11.step_until("right", held="d")
    wait_until(lambda: x11.game.presses and not x11.game.held, 7)
    assert x11.step("right")["sent"] == "d"
    x11.client("close()")
    assert x11.desktop.find_input_processes() == []
