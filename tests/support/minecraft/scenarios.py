"""Test scenarios in the practice world, accessed directly or through a fake Forge client."""

import json

import gymnasium as gym

import playgym  # noqa: F401 (registers the env)
from playgym.devices.minecraft.protocol import BASIC_OPS, TICK_S, OpError, require_op
from playgym.envs.minecraft.practice import PracticeConnection
from playgym.errors import TargetLostError
from playgym.policies import make_policy

FEET_Y = 12  # feet height on flat terrain


def make_env(**arguments):
    return gym.make("playgym/Minecraft-v0", **{"backend": "practice"} | arguments)


class FakeClientConnection:
    """A connection that the env treats as a real client.

    With `basic`, it mimics the dsh-mc-bridge mod: only `BASIC_OPS`, each of which takes a tick.
    """

    name = "a client"

    def __init__(self, monkeypatch, basic):
        self._practice, self._has_basic_ops_only = PracticeConnection(0, "flat"), basic
        self.world, self.ops = self._practice.world, BASIC_OPS if basic else self._practice.ops
        self.paused = self.screen_open = self.is_disconnected = self.is_in_menu = False
        self.call_many, self.close = self._practice.call_many, self._practice.close
        monkeypatch.setattr(
            "playgym.envs.minecraft.settings.MinecraftConfig.create_connection", lambda _: self
        )
        monkeypatch.setattr("playgym.envs.minecraft.player_controller.time", self)

    def sleep(self, seconds):
        self._practice.call("state", ticks=0 if self.paused else round(seconds / TICK_S))

    def monotonic(self):
        return self.world.time * TICK_S

    def connect(self):
        self.is_disconnected = False

    def call(self, op, **arguments):
        require_op(self, op)
        if self.is_disconnected:
            raise TargetLostError("The client disconnected.")
        if op in ("screen", "open_world"):
            self.is_in_menu &= op == "screen"
            return {"open": self.is_in_menu}
        if self.is_in_menu and op not in ("chat_log", "stats"):
            raise OpError("not-in-world")
        if self.screen_open and op in ("select_item", "dig", "place"):
            raise OpError("screen-open")
        if self.screen_open and op == "step":
            arguments["keys"] = []
        self.sleep(TICK_S * self._has_basic_ops_only)
        if self.paused and "ticks" in arguments:
            arguments["ticks"] = 0
        reply = self._practice.call(op, **json.loads(json.dumps(arguments)))
        return json.loads(json.dumps(reply)) | {"paused": self.paused}


class WorldScenario:
    """An env that has been reset, and its world."""

    def __init__(self, seed=0, **arguments):
        self.env = make_env(**{"task": "free"} | arguments)
        self.observation, self.info = self.env.reset(seed=seed)
        self.world = self.env.unwrapped.link.world

    def step(self, action=None):
        action = self.env.unwrapped.idle_action if action is None else action
        self.observation, reward, *_, self.info = self.env.step(action)
        return reward

    def start_goal(self, goal):
        self.step()  # observe the scenario's setup
        self.policy = make_policy(goal, self.env)

    def run(self, max_steps=20_000, on_step=lambda: None):
        for _ in range(max_steps):
            if self.policy.outcome or self.info["end"]:
                break
            self.step(self.policy(self.observation))
            self.policy.inform(self.observation, self.info)
            on_step()
        self.summary = self.policy.account()
        return self.policy.outcome

    def run_goal(self, goal, on_step=lambda: None):
        self.start_goal(goal)
        return self.run(on_step=on_step)

    @property
    def feet_cell(self):
        player = self.world.player
        return player.x // 1, player.y // 1, player.z // 1

    def count_item(self, item):
        return self.world.inventory.count_items(item if ":" in item else f"minecraft:{item}")

    def find_cells(self, block):
        box = [
            (x, y, z)
            for x in range(-6, 16)
            for y in range(FEET_Y, FEET_Y + 16)
            for z in range(-6, 16)
        ]
        return {cell for cell in box if self.world.get_block(*cell).endswith(f":{block}")}


def create_scenario(kind, monkeypatch, **arguments):
    """Return a flat scenario: on "practice", or on a fake client with "keys" or "basic" ops."""
    if kind == "practice":
        return WorldScenario(terrain="flat", **arguments)
    FakeClientConnection(monkeypatch, kind == "basic")
    return WorldScenario(**{"backend": "forge", "control": "live"} | arguments)
