import base64
import json
import socket
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.devices.minecraft.bridge.minescript_client import parse_snbt
from playgym.devices.minecraft.bridge.server import STATUS_FILE
from playgym.devices.minecraft.forge import ForgeConnection
from playgym.envs.minecraft.voxels import Voxels
from playgym.errors import TargetLostError, TargetNotFoundError, UnsupportedError
from tests.support.doc_examples import find_example
from tests.support.minecraft.connection_helpers import get_rejection_reason, run_example, wait_until
from tests.support.minecraft.fake_client import BridgeHarness


@pytest.fixture
def api(tmp_path):
    harness = BridgeHarness(tmp_path)
    harness.enter_world()
    yield harness.api
    harness.simulate_crash()


@pytest.fixture
def connection(api, tmp_path):
    with closing(ForgeConnection(game_dir=tmp_path)) as connection:
        connection.connect()
        yield connection


@pytest.fixture
def world(api):
    return api.client.world


def get_cell(world, x, y, z):
    """Return cell coordinates, with `y` relative to the player's feet."""
    return {"x": x, "y": int(world.player.y) + y, "z": z}


def set_block(world, block, *offsets):
    cell = tuple(get_cell(world, *offsets).values())
    world.fill(cell, cell, block)
    return cell


def test_state_reports_namespaced_names_hunger_entities_and_voxels(api, connection, world):
    with api.lock:
        world.give("create:wrench", 2)
        world.player.food = 7
        cell = set_block(world, "create:cogwheel", 1, 0, -2)
        world.spawn_item("ae2:controller", 3, (5.5, world.player.y, 0.5))
        world.spawn("player", "player", (0.5, world.player.y, 3.5), "Ann")
    state = connection.call("state", ticks=2, around=[2, 1, 2])
    assert state["slots"] == [{"slot": 0, "item": "create:wrench", "count": 2, "hotbar": True}]
    assert (state["food"], state["onGround"], state["gameMode"]) == (7, True, "survival")
    assert [
        (entity["kind"], entity["username"], entity["item"], entity["count"])
        for entity in state["entities"]
    ] == [
        ("player", "Ann", None, None),
        ("item", None, "ae2:controller", 3),
    ]
    matches = Voxels.from_reply(state["voxels"]).find_blocks({"create:cogwheel"}, (0, 0, 0), 9)
    assert [tuple(match) for match in matches] == [cell]
    assert get_rejection_reason(connection, "block_at", x=5000, y=0, z=0) == "not-loaded"
    assert (
        get_rejection_reason(connection, "voxels", origin=[0, 0, 0], size=[99, 99, 99])
        == "bad-request"
    )
    with pytest.raises(UnsupportedError):
        connection.call("craft", item="stick")


def test_keys_move_player_and_expire_without_steps(api, connection, world):
    wait_until(
        lambda: connection.call("step", keys=["forward", "sprint"], yaw=-90)["position"][0] > 2
    )
    assert world.player.z == pytest.approx(0.5)
    wait_until(lambda: not api.client.pressed_keys)
    for invalid_arguments in [
        {"keys": ["fly"]},
        {"slot": 9},
        {"ticks": -1},
        {"yaw": "east"},
        {"sped": 1},
    ]:
        assert get_rejection_reason(connection, "step", **invalid_arguments) == "bad-request"


def test_keys_are_released_when_client_disconnects_mid_step(api, connection, tmp_path):
    status = json.loads((tmp_path / STATUS_FILE).read_text())
    request = {"op": "step", "keys": ["sneak"], "ticks": 70000, "token": status["token"], "gen": 1}
    with socket.create_connection(("127.0.0.1", status["port"])) as first:
        first.sendall(json.dumps(request).encode() + b"\n")
        wait_until(lambda: api.client.pressed_keys == {"sneak"})
        assert connection.call("state")["keys"] == ["sneak"]
        assert get_rejection_reason(connection, "step") == "busy"
    wait_until(lambda: not api.client.pressed_keys)
    assert connection.call("step")["keys"] == []


def test_token_is_required_and_readable_only_by_owner(api, tmp_path):
    status_path = tmp_path / STATUS_FILE
    assert status_path.stat().st_mode & 0o077 == 0
    status = json.loads(status_path.read_text())
    address, missing_directory = f"localhost:{status['port']}", tmp_path / "elsewhere"
    for token in (None, "错"):
        with pytest.raises(TargetNotFoundError, match="invalid token"):
            ForgeConnection(address, missing_directory, token).connect()
    for connection in (
        ForgeConnection(address, missing_directory, status["token"]),
        ForgeConnection(address, tmp_path),
    ):
        assert [check.level for check in connection.diagnose()] == ["ready", "ready"]


def test_paused_game_responds_and_queues_no_clicks(api, connection, world):
    api.client.paused = True
    wait_until(lambda: connection.call("stats")["paused"])
    first, second = (connection.call("step", keys=["attack"], ticks=2) for _ in range(2))
    assert (second["paused"], second["tick"], second["keys"]) == (True, first["tick"], [])
    assert get_rejection_reason(connection, "dig", **get_cell(world, 1, -1, 0)) == "paused"
    assert connection.diagnose()[-1].level == "blocked"
    assert not api.client.clicks
    api.client.paused = False
    wait_until(lambda: connection.call("step")["tick"] > first["tick"])


def test_dig_breaks_only_visible_block(api, connection, world):
    for x in (2, 3):
        set_block(world, "dirt", x, 1, 0)
    assert get_rejection_reason(connection, "dig", **get_cell(world, 3, 1, 0)) == "obstructed"
    assert get_rejection_reason(connection, "dig", **get_cell(world, 9, -1, 0)) == "too-far"
    with api.lock:
        ann = world.spawn("player", "player", (1.5, world.player.y, 0.5), "Ann")
    assert get_rejection_reason(connection, "dig", **get_cell(world, 2, 1, 0)) == "obstructed"
    connection.call("attack", id=ann.id)
    assert ann.health == 19
    with api.lock:
        world.entities.remove(ann)
    wait_until(lambda: connection.call("dig", **get_cell(world, 2, 1, 0))["broken"])
    connection.call("state", ticks=30)
    assert [world.get_block(**get_cell(world, x, 1, 0)) for x in (2, 3)] == [
        "minecraft:air",
        "minecraft:dirt",
    ]
    assert not api.client.pressed_keys


def test_place_handles_main_inventory_chests_and_hidden_faces(api, connection, world):
    assert get_rejection_reason(connection, "place", **get_cell(world, 2, 0, 0)) == "no-item"
    world.inventory.slots[20] = ("minecraft:cobblestone", 5)
    set_block(world, "chest", 0, -1, 2)
    connection.call("select_item", item="cobblestone")
    set_block(world, "stone", -2, 2, -2)
    for cell in (get_cell(world, 2, 0, 0), get_cell(world, 0, 0, 2), get_cell(world, -2, 3, -2)):
        assert connection.call("place", **cell)["placed"]
        assert world.get_block(**cell) == "minecraft:cobblestone"
    assert (world.inventory.count_items("minecraft:cobblestone"), api.client.screen) == (2, None)
    reasons = {(2, 0, 0): "occupied", (0, 1, 0): "player-occupied", (-2, 2, 0): "no-support"}
    for offsets, reason in reasons.items():
        assert get_rejection_reason(connection, "place", **get_cell(world, *offsets)) == reason


def test_only_screens_opened_by_the_bridge_are_closed(api, connection, world):
    api.client.screen = "Inventory"
    connection.call("state", ticks=12)
    assert connection.call("step", keys=["forward"])["keys"] == []
    assert connection.call("screen")["title"] == "Inventory"
    api.client.screen = None
    set_block(world, "chest", 0, 1, 2)
    connection.call("state", ticks=2)
    connection.call("step", keys=["use"], yaw=0, pitch=0)
    wait_until(lambda: api.client.closed_screens == ["Chest"])


def test_eating_dropping_and_respawning(api, connection, world):
    world.give("bread", 3)
    world.give("stone", 70)
    assert get_rejection_reason(connection, "eat", item="stone") == "not-food"
    assert get_rejection_reason(connection, "eat", item="bread") == "not-hungry"
    world.player.food = 5
    wait_until(lambda: connection.call("eat", item="bread")["eaten"])
    assert connection.call("drop", item="stone", count=66)["dropped"] == 66
    assert [world.inventory.count_items(f"minecraft:{item}") for item in ("bread", "stone")] == [
        2,
        4,
    ]
    world.player.health = 0
    connection.call("respawn")
    assert world.player.health == 20


def test_chat_commands_and_whispers_are_delivered(connection, world):
    messages = ["大家好", "/time set day", "/msg Ann 你好"]
    for message in messages:
        connection.call("chat", message=message)
    assert world.chat == ["<Player> 大家好", *messages[1:]]
    wait_until(
        lambda: (
            [line["text"] for line in connection.call("chat_log", since=1)["lines"]] == messages[1:]
        )
    )


def test_frame_is_complete_and_screenshot_file_is_removed(connection, tmp_path):
    reply = connection.call("frame", width=64, height=64)
    image = cv2.imdecode(np.frombuffer(base64.b64decode(reply["data"]), np.uint8), cv2.IMREAD_COLOR)
    assert image.shape == (reply["height"], reply["width"], 3) == (90, 160, 3)
    assert not list((tmp_path / "screenshots").iterdir())


def test_failed_step_releases_keys(api, connection):
    for invalid_arguments in [{"slot": 9}, {"ticks": 70_000, "sped": 1}]:
        connection.call("step", keys=["sneak"])
        assert (
            get_rejection_reason(connection, "step", keys=["sneak"], **invalid_arguments)
            == "bad-request"
        )
        wait_until(lambda: not api.client.pressed_keys)


def test_goal_completes_and_releases_keys(api, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    set_block(world, "create:cogwheel", 2, 0, 0)
    run_example(find_example("minecraft-backends.md", "game_dir=DIR").replace("DIR", str(tmp_path)))
    assert world.inventory.count_items("create:cogwheel") == 1
    wait_until(lambda: not api.client.pressed_keys)


def test_leaving_world_raises_target_lost(api, connection, tmp_path):
    api.stop()
    wait_until(lambda: not (tmp_path / STATUS_FILE).exists())
    with pytest.raises(TargetLostError):
        wait_until(lambda: not connection.call("ping"))


def format_snbt(value):
    """Serialize as the game does: each string uses the opposite of its first quote character."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{format_snbt(k)}:{format_snbt(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(format_snbt, value)) + "]"
    quote = "'" if next((c for c in value if c in "'\""), "") == '"' else '"'
    return quote + value.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


TEXT = st.text("ab'\"\\\n[I;{}:,名", max_size=8)


@given(
    st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)
)
def test_snbt_round_trips_arbitrary_strings(value):
    assert parse_snbt(format_snbt(value)) == value
