"""An attached game whose process is suspended is a lost target."""

import signal
from contextlib import contextmanager

import pytest

from tests.support.desktop.virtual_desktop import RemoteError, wait_until


@contextmanager
def suspend_game(scenario):
    if scenario.desktop.wine:
        pid = scenario.game("__import__('os').getpid()")
        scenario.other_window(
            f"import ctypes; game = ctypes.windll.kernel32.OpenProcess(0x800, 0, {pid})"
        )
        assert scenario.other_window("ctypes.windll.ntdll.NtSuspendProcess(game)") == 0
    else:
        scenario.game.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        if scenario.desktop.wine:
            scenario.other_window("ctypes.windll.ntdll.NtResumeProcess(game)")
        else:
            scenario.game.process.send_signal(signal.SIGCONT)


def test_a_suspended_game_truncates_the_episode_without_reward(scenario):
    scenario.attach_env()
    scenario.hold_right()
    with suspend_game(scenario):
        info = scenario.step("right")
        assert (info["end"], info["reward"], info["truncated"]) == ("target_lost", 0, True)
        assert "suspended" in info["error"]
        with pytest.raises(RemoteError, match="suspended"):
            scenario.attach_env(control="dry-run")
    wait_until(lambda: not scenario.game.held)
    scenario.attach_env(control="dry-run")
    assert scenario.step_until(view="")["reward"] == 1
