"""Fake Minecraft clients, one per bridge. Run as a script, it serves one in a subprocess."""

import json
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from playgym.devices.minecraft.bridge.server import STATUS_FILE, serve
from playgym.devices.minecraft.forge import MOD_STATUS_FILE
from playgym.devices.minecraft.protocol import BASIC_OPS
from playgym.envs.minecraft.practice import PracticeConnection
from tests.support.minecraft.fake_minescript import FakeGameClient, FakeMinescript


class FakeMod:
    """Fake dsh-mc-bridge mod: its status file and its 22 ops, backed by the practice world.

    `split_reply` maps a reply line to the chunks to send; a None chunk closes the connection.
    """

    def __init__(self, game_dir):
        self.practice, self.received_ops, self.in_menu = PracticeConnection(0, "flat"), [], False
        self.split_reply, self.menu_selections = lambda line: [line], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        (game_dir / MOD_STATUS_FILE).parent.mkdir(exist_ok=True)
        (game_dir / MOD_STATUS_FILE).write_text(
            json.dumps({"port": self.port, "status": "listening"})
        )
        self.thread = threading.Thread(target=self.serve_clients)
        self.thread.start()

    def serve_clients(self):
        with suppress(OSError):
            while True:
                with (
                    self.listener.accept()[0] as peer,
                    peer.makefile("rb") as lines,
                    suppress(OSError),
                ):
                    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    for line in lines:
                        reply = json.dumps(
                            self.handle_request(**json.loads(line)), ensure_ascii=False
                        )
                        for chunk in self.split_reply(reply.encode() + b"\n"):
                            if chunk is None:
                                peer.shutdown(socket.SHUT_RDWR)
                            else:
                                peer.sendall(chunk)

    def handle_request(self, op, gen, **arguments):
        self.received_ops.append(op)
        assert op in BASIC_OPS
        if op == "ping":
            reply = {"mod": "dsh-mc-bridge"}
        elif op == "screen":
            widgets = [{"index": 0, "label": "继续"}] * self.in_menu
            reply = {"open": self.in_menu, "title": "Loading Error", "widgets": widgets}
        elif op in ("screen_click", "open_world"):
            self.menu_selections.append(arguments)
            self.in_menu, reply = False, {}
        elif self.in_menu:
            reply = {"ok": False, "error": "not-in-world", "message": "not in a world"}
        else:
            self.practice.call("state", ticks=1)
            [reply] = self.practice.call_many(op, [arguments])
        return {"ok": True, **reply, "gen": gen}

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()


class BridgeHarness:
    """playgym's bridge, running on `FakeMinescript`."""

    def __init__(self, game_dir, tick_s=0.009):
        self.client, self._tick_s = FakeGameClient(game_dir), tick_s

    def enter_world(self):
        """Start the bridge, as entering a world does. Return its status file's content."""
        self.api = FakeMinescript(self.client, self._tick_s)
        status_path = self.client.game_dir / STATUS_FILE
        status_path.unlink(missing_ok=True)  # left by a killed game
        self._bridge_thread = threading.Thread(
            target=serve, args=(self.api, self.client.game_dir, 0)
        )
        self._bridge_thread.start()
        while not status_path.exists():
            time.sleep(0.005)
        return json.loads(status_path.read_text())

    def simulate_crash(self):
        """Stop the bridge. None of its later calls reaches the game."""
        self.api.stop()
        self._bridge_thread.join()

    def get_pressed_keys(self):
        return sorted(self.client.pressed_keys)


def _build_mod_commands(mod):
    def get_pressed_keys():
        mod.practice.call("state", ticks=1)
        world = mod.practice.world
        return [*world.player.keys, *["attack"] * bool(world.pending_action)]

    return {"enter": lambda: {"port": mod.port}, "keys": get_pressed_keys}


if __name__ == "__main__":
    if sys.argv[1] == "mod":
        commands = _build_mod_commands(FakeMod(Path(sys.argv[2])))
    else:
        game = BridgeHarness(Path(sys.argv[2]), tick_s=0.02)
        commands = {
            "enter": game.enter_world,
            "crash": game.simulate_crash,
            "keys": game.get_pressed_keys,
        }
    for command in sys.stdin:
        print(json.dumps(commands[command.strip()]()), flush=True)
