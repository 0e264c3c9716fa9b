"""Fake of Minescript 4.0's Python API on the practice world, based on its v4.0-mc1.20.1 source.

As in the mod: calls are queued per loop and 15 run per cycle, the tick loop stops while the game is
paused, a key press also counts as a click, clicks are deferred while a screen is open, unsigned
commands that carry a message are dropped, and screenshots are written asynchronously.
"""

import inspect
import json
import math
import queue
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace

import cv2
import numpy as np

from playgym.devices.minecraft.protocol import KEYS
from playgym.envs.minecraft.names import FOODS
from playgym.envs.minecraft.practice import PracticeConnection
from playgym.envs.minecraft.voxels import compute_direction, iter_ray_cells

FACE_NAMES = {(0, 1, 0): "up", (0, -1, 0): "down", (0, 0, -1): "north", (0, 0, 1): "south"}
FACE_NAMES |= {(-1, 0, 0): "west", (1, 0, 0): "east"}
KEYS_BY_PRESS_NAME = {key.replace("back", "backward"): key for key in (*KEYS, "drop")}
JAVA_MEMBERS = {
    "client.Minecraft": {"m_91087_", "f_91074_", "m_91403_", "f_91072_"},
    "client.player.LocalPlayer": {"m_7583_", "m_6915_", "m_21205_"},
    "client.multiplayer.ClientPacketListener": {"m_246623_"},
    "client.multiplayer.MultiPlayerGameMode": {"m_233732_"},
    "world.item.ItemStack": {"m_41614_"},
    "world.InteractionHand": {"MAIN_HAND"},
    "core.Direction": {side.upper() for side in FACE_NAMES.values()},
}
JAVA_CONSTRUCTORS = {
    "core.BlockPos": [int] * 3,
    "world.phys.Vec3": [float] * 3,
    "world.phys.BlockHitResult": [list, str, list, bool],
}


class FakeGameClient:
    """Game state. From `player` on, each method implements the Minescript function of that name."""

    def __init__(self, game_dir):
        self.connection = PracticeConnection(0, "flat")
        self.world = self.connection.world
        self.game_dir = game_dir
        self.pressed_keys, self.clicks, self.java_objects = set(), [], [None]
        self.screen, self.closed_screens = None, []
        self.paused = False

    def run_tick(self):
        world = self.world
        clicks, self.clicks = ([], self.clicks) if self.screen else (self.clicks, [])
        for _ in range(clicks.count("drop")):
            world.inventory.remove_items(world.held_item, 1, world.slot)
        keys = set() if self.screen else self.pressed_keys | set(clicks)
        target = "use" in keys and self.player_get_targeted_block(4.5)
        if target and target["type"] == "minecraft:chest" and "sneak" not in keys:
            self.screen, keys = "Chest", set()
        world.player.keys = frozenset(keys)
        world.advance_tick()

    def set_key(self, key, pressed):
        assert type(pressed) is bool
        (self.pressed_keys.add if pressed else self.pressed_keys.discard)(key)
        self.clicks += [key] * pressed

    def close_screen(self):
        self.closed_screens.append(self.screen)
        self.screen = None

    def describe_entity(self, entity, nbt):
        is_local = entity is self.world.player
        tags = f'Item:{{Count:{entity.count}b,id:"{entity.item}"}}' if entity.item else "Air:300s"
        if is_local:
            name_tag = """tag:{display:{Name:'{"text":"it\\'s [I;1}"}'}}"""
            stacks = ",".join(
                f'{{Count:{count}b,Slot:{slot}b,id:"{item}",{name_tag}}}'
                for slot, (item, count) in [*self.world.inventory.slots.items(), (-106, ("a:b", 1))]
            )
            tags = (
                f"Inventory:[{stacks}],Motion:[0.0d,-7.8E-2d,0.0d],OnGround:{entity.on_ground:d}b,"
                f"SelectedItemSlot:{self.world.slot},UUID:[I;1,-2,3,4],"
                f'"forge:caps":{{}},abilities:{{flying:0b,instabuild:0b,mayBuild:1b}},'
                f"foodLevel:{math.ceil(entity.food)}"
            )
        return {
            "name": entity.username or "僵尸",
            "type": "entity." + entity.name.replace(":", "."),
            "uuid": str(entity.id),
            "id": entity.id,
            "position": list(entity.position),
            "velocity": [entity.vx, entity.vy, entity.vz],
            "yaw": entity.yaw,
            "pitch": entity.pitch,
            "health": entity.health,
            "local": is_local or None,
            "nbt": f"{{{tags}}}" if nbt else None,
        }

    def get_view_ray(self, distance):
        player = self.world.player
        direction = np.array(compute_direction(player.yaw, player.pitch))
        return player.eye_position, tuple(player.eye_position + direction * distance)

    def use_item_on(self, player, hand, hit):
        point, side, cell, _ = hit
        assert (player, hand) == ("player", "MAIN_HAND")
        assert np.abs(np.subtract(point, cell) - 0.5).max() == 0.5
        direction = next(
            direction for direction, name in FACE_NAMES.items() if name.upper() == side
        )
        self.world.place_block(tuple(np.add(cell, direction).tolist()))

    def _create_handle(self, value):
        self.java_objects.append(value)
        return 0 if value is None else len(self.java_objects) - 1

    def player(self, nbt=False):
        return self.describe_entity(self.world.player, nbt)

    def entities(self, nbt=False, type=None, max_distance=None):
        player = self.world.player
        nearby = [
            self.describe_entity(entity, nbt)
            for entity in (player, *self.world.entities)
            if math.dist(entity.position, player.position) <= max_distance
        ]
        return [entity for entity in nearby if type in (None, entity["type"])]

    def player_position(self):
        return list(self.world.player.position)

    def player_health(self):
        return self.world.player.health

    def player_orientation(self):
        return [self.world.player.yaw, self.world.player.pitch]

    def player_set_orientation(self, yaw, pitch):
        self.world.player.yaw, self.world.player.pitch = math.fmod(yaw, 360), pitch

    def player_look_at(self, x, y, z):
        self.connection.call("look", x=x, y=y, z=z)

    def player_get_targeted_block(self, max_distance):
        for previous_cell, cell in pairwise(iter_ray_cells(*self.get_view_ray(max_distance))):
            if (block := self.world.get_block(*cell)) != "minecraft:air":
                side = FACE_NAMES.get(tuple(np.subtract(previous_cell, cell)), "up")
                return {"position": list(cell), "distance": 0, "side": side, "type": block}

    def player_get_targeted_entity(self, max_distance, nbt=False):
        for x, y, z in np.linspace(*self.get_view_ray(int(max_distance)), 40):
            for entity in self.world.entities:
                if (
                    not entity.item
                    and max(abs(x - entity.x), abs(z - entity.z)) < 0.3
                    and 0 < y - entity.y < 1.8
                ):
                    return self.describe_entity(entity, nbt)

    def player_inventory_select_slot(self, slot):
        self.world.slot = slot

    def player_inventory_slot_to_hotbar(self, slot):
        slots = self.world.inventory.slots
        self.world.slot = min(set(range(9)) - set(slots))
        slots[self.world.slot] = slots.pop(slot)

    def getblocklist(self, positions):
        world = self.world
        return [
            world.get_block(*position) if abs(position[0]) < 999 else "minecraft:void_air"
            for position in positions
        ]

    def screen_name(self):
        return self.screen

    def flush(self):
        return True

    def chat(self, message):
        self.world.append_chat(f"<Player> {message}")

    def execute(self, command):
        if not command.startswith("/msg "):
            self.world.append_chat(command)

    def screenshot(self, filename):
        png = cv2.imencode(".png", np.full((90, 160, 3), (255, 128, 0), np.uint8))[1].tobytes()
        file = self.game_dir / "screenshots" / filename
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(png[:40])
        threading.Timer(0.02, file.write_bytes, [png]).start()

    def java_string(self, value):
        return self._create_handle(value)

    java_int = java_double = java_bool = java_string

    def java_class(self, name):
        return self._create_handle(name.removeprefix("net.minecraft."))

    def java_ctor(self, clss):
        return self._create_handle(JAVA_CONSTRUCTORS[self.java_objects[clss]])

    def java_new_instance(self, ctor, *args):
        values = [self.java_objects[handle] for handle in args]
        assert [type(value) for value in values] == self.java_objects[ctor]
        return self._create_handle(values)

    def java_member(self, clss, name):
        assert name in JAVA_MEMBERS[self.java_objects[clss]]
        return self._create_handle(name)

    def java_access_field(self, target, field):
        name = self.java_objects[field]
        assert self.java_objects[target] == (None if name.isupper() else "client")
        return self._create_handle({"f_91074_": "player", "f_91072_": "mode"}.get(name, name))

    def java_call_method(self, target, method, *args):
        calls = {
            (None, "m_91087_"): lambda: "client",
            ("client", "m_91403_"): lambda: "connection",
            ("connection", "m_246623_"): lambda command: self.world.append_chat(f"/{command}"),
            ("player", "m_7583_"): self.world.respawn_player,
            ("player", "m_6915_"): self.close_screen,
            ("mode", "m_233732_"): self.use_item_on,
            ("player", "m_21205_"): lambda: "stack",
            ("stack", "m_41614_"): lambda: str(self.world.held_item in FOODS).lower(),
        }
        call = calls[self.java_objects[target], self.java_objects[method]]
        return self._create_handle(call(*(self.java_objects[handle] for handle in args)))

    def java_to_string(self, target):
        return self.java_objects[target] or "null"

    def java_release(self, *targets):
        for handle in targets:
            self.java_objects[handle] = None


def to_namespaces(value):
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [to_namespaces(item) for item in value]
    return SimpleNamespace(**value) if isinstance(value, dict) else value


class FakeMinescript:
    """The `minescript` module and the game loops. Hold `lock` to modify the world from a test."""

    def __init__(self, client, tick_s):
        self.client, self.lock, self.exiting = client, threading.RLock(), False
        self._queues = {"tick": queue.SimpleQueue(), "render": queue.SimpleQueue()}
        self._local, self._listeners = threading.local(), []
        self._thread = threading.Thread(target=self._run_game_loop, args=(tick_s,))
        self._thread.start()

    def _run_game_loop(self, tick_s):
        chat_count = 0
        while not self.exiting:
            with self.lock:
                if not self.client.paused:
                    self.client.run_tick()
                    self._drain_queue("tick")
                for text in self.client.world.chat[chat_count:] if self._listeners else ():
                    chat_count += 1
                    self._listeners[0]({"message": text, "time": time.time()})
            for _ in range(3):
                time.sleep(tick_s / 3)
                with self.lock:
                    self._drain_queue("render")

    def _drain_queue(self, loop):
        for _ in range(min(15, self._queues[loop].qsize())):
            self._queues[loop].get()()

    def stop(self):
        self.exiting = True
        self._thread.join()

    @contextmanager
    def _use_loop(self, loop):
        self._local.loop = loop
        yield
        self._local.loop = "render"

    tick_loop = property(lambda self: self._use_loop("tick"))
    script_loop = property(lambda self: self._use_loop("script"))

    def register_chat_message_listener(self, handler):
        self._listeners.append(handler)

    def chat(self, message):
        self.submit_call("chat", message)

    def execute(self, command):
        self.submit_call("execute", command)

    def __getattr__(self, name):
        return SimpleNamespace(
            as_async=lambda *args, **kwargs: self.submit_call(name, *args, **kwargs)
        )

    def submit_call(self, name, *args, **kwargs):
        if name.startswith("player_press_"):
            name, args = "set_key", (KEYS_BY_PRESS_NAME[name.removeprefix("player_press_")], *args)
        function, future = getattr(self.client, name), Future()
        args = json.loads(json.dumps(args))
        inspect.signature(function).bind(*args, **kwargs)

        def run_call():
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(RuntimeError(repr(error)))

        if (loop := getattr(self._local, "loop", "render")) == "script":
            with self.lock:
                run_call()
        else:
            self._queues[loop].put(run_call)
        return SimpleNamespace(
            wait=lambda timeout: None if self.exiting else to_namespaces(future.result(timeout))
        )
