"""A game, an unrelated window and a client process on one virtual desktop."""

import json
import time

from tests.support.desktop.virtual_desktop import TEST_DIRECTORY, wait_until

TITLE = "艾希 ICEY [测试]"
MAGENTA = (200, 0, 200)
CORNERS = [[255, 0, 0], [0, 0, 255]]
PROFILE = """
[attach]
{attach}
size = [320, 180]
[step]
fps = 100
frames = 2
[actions]
noop = []
right = ["d"]
click = {{ point = [40, 30], hold = "mouse_left" }}
click_here = {{ tap = "mouse_left" }}
far_away = {{ move = [-600, 0] }}
{actions}
[readings]
hud = {{ kind = "colour", box = [0, 0.11, 1, 0.19], colour = [255, 255, 255] }}
[rewards]
alive = {{ scale = 1 }}
{tables}
"""


class DesktopScenario:
    """The processes start slowly, so tests share them; each test gets new windows."""

    def __init__(self, desktop):
        self.desktop, self.send_user_input = desktop, desktop.send_user_input
        self.game = self.start_game()
        self.other_window = desktop.start_python(
            desktop.to_native_path(TEST_DIRECTORY / "input_logging_window.py")
        )
        self.client = self.start_client()

    def start_game(self):
        return self.desktop.start_python(
            self.desktop.to_native_path(TEST_DIRECTORY / "input_logging_window.py"), name="ICEY.exe"
        )

    def start_client(self, *, use_fakes=False, **env):
        if use_fakes:
            directories = (
                self.desktop.to_native_path(TEST_DIRECTORY / "fakes"),
                self.desktop.env["PYTHONPATH"],
            )
            env["PYTHONPATH"] = (";" if self.desktop.wine else ":").join(directories)
        return self.desktop.start_python(
            self.desktop.to_native_path(TEST_DIRECTORY / "client_process.py"), **env
        )

    def set_up_test(self):
        self.game(f"show_window({TITLE!r})")
        self.show_other_window((700, 100))
        self.focus_window(self.other_window, 800, 200)  # the user is active in another window
        self.game.events.clear()
        self.other_window.events.clear()
        yield self
        self.client("close()")
        self.game("hide_window()")
        self.other_window("hide_window()")
        self.other_window.events.clear()

    def focus_window(self, process, x, y):
        """Click at (`x`, `y`) until `process`'s window, which may still be opening, has focus."""
        process.events.clear()

        def click_and_check_focus():
            self.send_user_input("mousemove", x, y, "click", 1)
            time.sleep(0.05)
            return process("window.focused") and process.presses

        wait_until(click_and_check_focus)
        self.send_user_input("key", "shift")  # it arrives after the last click
        wait_until(lambda: "left shift" in process.presses and not process.held)

    def show_other_window(self, position, **options):
        self.other_window(f"show_window('Notes', position={position}, fill={MAGENTA}, **{options})")

    def write_profile(self, attach='executable = "icey.exe"', actions="", tables=""):
        path = self.desktop.directory / "游戏 profile.toml"
        path.write_text(PROFILE.format(attach=attach, actions=actions, tables=tables), "utf-8")
        return self.desktop.to_native_path(path)

    def attach_env(self, profile=None, client=None, **arguments):
        arguments = {"control": "live", **arguments}
        client = client or self.client
        client(f"make_env({profile or self.write_profile()!r}, **{arguments})")
        return client("reset()")

    def step(self, name="noop"):
        return self.client(f"step({name!r})")

    def step_until(self, name="noop", **expected):
        return wait_until(lambda: expected.items() <= (info := self.step(name)).items() and info)

    def hold_right(self):
        self.step_until("right", gate="", held="d")
        wait_until(lambda: self.game.held == {"d"})

    def get_game_position(self):
        """Return the game's top left corner on the screen."""
        return self.game("window.position")

    def read_audit_log(self):
        files = sorted((self.desktop.directory / "playgym" / "audit").iterdir())
        return [json.loads(line) for line in files[-1].read_text().splitlines()]
