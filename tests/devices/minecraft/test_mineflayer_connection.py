import base64
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from playgym.devices.minecraft.mineflayer_connection import MineflayerConnection
from playgym.devices.minecraft.protocol import OpError
from playgym.errors import (
    MissingDependencyError,
    TargetLostError,
    TargetNotFoundError,
    UnsupportedError,
    UsageError,
)
from tests.support.doc_examples import find_example
from tests.support.minecraft.connection_helpers import get_rejection_reason, wait_until
from tests.support.minecraft.flying_squid import FlyingSquidServer

REGISTRY = find_example("minecraft-backends.md", '"blocks"')


@pytest.fixture(scope="module")
def server():
    with FlyingSquidServer(with_fakes=True) as squid:
        yield squid


@pytest.fixture(scope="module")
def shared_connection(server, tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "注册表.json"
    path.write_text(REGISTRY, "utf-8-sig")
    connection = MineflayerConnection(server.address, "Ann", registry=path)
    connection.connect()
    yield connection
    connection.close()


@pytest.fixture
def connection(server, shared_connection):
    """Ann's connection, with an empty inventory at the centre of a cleared area."""
    shared_connection.call("release")
    server.fill([-4, 5, -4], [4, 7, 4], "air")
    server.fill([-4, 4, -4], [4, 4, 4], "grass_block")
    server.clear("Ann")
    server.teleport("Ann", 0.5, 5, 0.5)
    sync_with_server(server, shared_connection)
    return shared_connection


def sync_with_server(server, connection):
    """Wait until every packet that the server has sent so far has arrived."""
    server.broadcast(marker := f"mark {time.monotonic_ns()}")
    wait_until(lambda: marker in [line["text"] for line in connection.call("chat_log")["lines"]])


def give_item(server, connection, *arguments):
    server.give("Ann", *arguments)
    sync_with_server(server, connection)


def test_keys_move_player_on_server_and_expire_without_steps(server, connection):
    for _ in range(8):
        state = connection.call("step", keys=["forward"], yaw=90, pitch=10)
    assert (state["keys"], state["yaw"]) == (["forward"], pytest.approx(90))
    wait_until(lambda: server.get_player("Ann")["position"][0] < 0)
    assert connection.call("state", ticks=5)["keys"] == []
    assert get_rejection_reason(connection, "step", keys=["fly"]) == "bad-request"


def test_voxels_match_server_blocks_and_use_registry_names(server, connection):
    server.fill([1, 5, -2], [1, 6, -2], "oak_log")
    server.fill([2, 5, 1], [2, 5, 1], "poppy")
    sync_with_server(server, connection)
    reply = connection.call("state", around=[2, 1, 3])["voxels"]
    names = np.array([name.partition("[")[0] for name in reply["palette"]])
    cells = np.frombuffer(base64.b64decode(reply["data"]), "<u2")
    assert names[cells].tolist() == server.get_blocks([-2, 4, -3], [2, 6, 3])
    assert set(names[reply["solid"]]) == {"minecraft:grass_block", "minecraft:oak_log"}

    server.fill([0, 4, 0], [0, 4, 0], 30000)
    server.fill([1, 4, 0], [1, 4, 0], 30001)
    give_item(server, connection, 2000, 1)
    floor = connection.call("voxels", origin=[0, 4, 0], size=[2, 1, 1])
    assert floor["palette"][1:] == ["create:cogwheel", "unknown:state_30001"]
    state = connection.call("state", ticks=4)
    assert (state["position"][1], state["slots"][0]["item"]) == (5, "create:wrench")
    assert connection.call("voxels", origin=[9000, 0, 0], size=[1, 1, 1])["palette"] == [""]
    assert get_rejection_reason(connection, "block_at", x=9000, y=0, z=0) == "not-loaded"
    assert (
        get_rejection_reason(connection, "voxels", origin=[0, 0, 0], size=[99, 99, 99])
        == "bad-request"
    )


def test_digging_by_op_and_by_key(server, connection):
    wait_until(lambda: connection.call("dig", x=3, y=4, z=0)["broken"])
    assert server.get_block(3, 4, 0) == "minecraft:air"
    assert get_rejection_reason(connection, "dig", x=3, y=4, z=0) == "nothing-there"
    assert get_rejection_reason(connection, "dig", x=9, y=4, z=0) == "too-far"
    server.fill([0, 6, 2], [0, 6, 2], "slime_block")
    wait_until(
        lambda: (
            connection.call("step", keys=["attack"], yaw=0, pitch=0)
            and server.get_block(0, 6, 2) == "minecraft:air"
        )
    )


def test_placing_by_op_and_by_key_and_against_a_chest(server, connection):
    server.fill([2, 4, 0], [2, 4, 0], "chest")
    give_item(server, connection, "cobblestone", 5, 20)
    assert get_rejection_reason(connection, "select_item", item="diamond") == "no-item"
    connection.call("select_item", item="cobblestone")
    assert connection.call("place", x=2, y=5, z=0)["placed"]
    assert server.get_block(2, 5, 0) == "minecraft:cobblestone"
    for cell, reason in [
        ((2, 5, 0), "occupied"),
        ((0, 6, 0), "player-occupied"),
        ((-2, 7, 0), "no-support"),
    ]:
        assert (
            get_rejection_reason(connection, "place", **dict(zip("xyz", cell, strict=True)))
            == reason
        )
    connection.call("step", keys=["use"], yaw=0, pitch=45)
    wait_until(lambda: server.get_block(0, 5, 2) == "minecraft:cobblestone")


def test_drop_removes_exactly_the_requested_count(server, connection):
    give_item(server, connection, "stone", 70)
    assert connection.call("drop", item="stone", count=9)["dropped"] == 9
    assert connection.call("drop", item="diamond", count=1)["dropped"] == 0
    assert (
        connection.call("inventory")["inventory"]["totals"][0]["count"] >= 61
    )  # it may pick some up
    wait_until(lambda: server.get_dropped_count() == 9)


def test_chat_round_trips_and_rejects_multiline_messages(server, connection):
    connection.call("chat", message="大家好 🙂")
    wait_until(
        lambda: "<Ann> 大家好 🙂" in [line["text"] for line in connection.call("chat_log")["lines"]]
    )
    assert get_rejection_reason(connection, "chat", message="hello\n/op Ann") == "bad-request"
    connection.call("chat", message="/seed")
    wait_until(lambda: server.get_chat_messages() == ["大家好 🙂", "/seed"])


def test_eating(server, connection):
    give_item(server, connection, "bread", 2)
    give_item(server, connection, "stone", 1)
    assert get_rejection_reason(connection, "eat", item="stone") == "not-food"
    assert get_rejection_reason(connection, "eat", item="bread") == "not-hungry"
    server.set_food("Ann", 10)
    sync_with_server(server, connection)
    wait_until(lambda: connection.call("eat", item="bread")["eaten"])
    assert server.get_player("Ann")["food"] == 15


def test_crafting_in_hand_and_at_a_table(server, connection):
    server.fill([2, 5, 0], [2, 5, 0], "crafting_table")
    give_item(server, connection, "oak_log", 2)
    expected = {"count": 4, "needs": {"minecraft:oak_log": 1}, "table": False}
    assert expected in connection.call("recipes", item="oak_planks")["recipes"]
    assert get_rejection_reason(connection, "craft", item="bedrock") == "no-recipe"
    assert get_rejection_reason(connection, "craft", item="chest") == "no-item"
    assert [connection.call("craft", item="oak_planks")["crafted"] for _ in range(2)] == [4, 4]
    assert get_rejection_reason(connection, "craft", item="chest") == "need-table"
    assert connection.call("craft", item="chest", table=[2, 5, 0])["crafted"] == 1
    wait_until(lambda: server.get_player("Ann")["items"] == {"minecraft:chest": 1})


def test_deposit_into_nearly_full_chest_conserves_items(server, connection):
    chest = {"x": 2, "y": 5, "z": 0}
    server.fill([2, 5, 0], [2, 5, 0], "chest")
    server.fill_chest("sand", *[64] * 26, 60)
    give_item(server, connection, "sand", 10)
    assert connection.call("deposit", **chest, item="sand", count=10)["moved"] == 4
    assert connection.call("withdraw", **chest, item="sand", count=70)["moved"] == 70
    assert sum(slot["count"] for slot in connection.call("container", **chest)["slots"]) == 1658
    assert server.get_chest_items() == {"minecraft:sand": 1658}
    assert server.get_player("Ann")["items"] == {"minecraft:sand": 76}
    assert get_rejection_reason(connection, "container", x=1, y=4, z=0) == "no-container"


def test_ticks_advance_while_dead_and_respawn_restores_health(server, connection):
    server.set_health("Ann", 0)
    wait_until(lambda: connection.call("step")["health"] == 0)
    connection.call("respawn")
    assert server.get_player("Ann")["health"] == 20


def test_second_player_attacks_is_rejected_and_does_not_reconnect_after_kick(server, connection):
    bob = MineflayerConnection(server.address, "Bob")
    bob.connect()
    try:
        [ann] = wait_until(lambda: bob.call("nearby", kind="player")["entities"])
        assert ann["username"] == "Ann"
        bob.call("attack", id=ann["id"])
        wait_until(lambda: server.get_player("Ann")["health"] == 19)
        with pytest.raises(UnsupportedError, match="frame"):
            bob.call("frame")

        server.protect("Bob")
        with pytest.raises(OpError, match="cannot be broken here"):
            wait_until(lambda: bob.call("dig", x=1, y=4, z=0)["broken"])

        server.ban_clients("This server has mods that require Forge")
        server.kick("Bob", "再见")
        with pytest.raises(TargetLostError, match="kicked: 再见"):
            wait_until(lambda: not bob.call("state", ticks=1))
        with pytest.raises(TargetLostError, match="not connected"):
            bob.call("state")
        with pytest.raises(TargetNotFoundError, match='backend="forge"'):
            bob.connect()
    finally:
        bob.close()
        server.ban_clients(None)


def test_sidecar_exits_when_parent_is_killed_despite_surviving_fork(server):
    program = f"""
import os, sys
from playgym.devices.minecraft.mineflayer_connection import MineflayerConnection
connection = MineflayerConnection({server.address!r}, "Cy")
connection.connect()
if os.fork():
    print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        parent.stdout.readline()
        [node] = [child for child in psutil.Process(parent.pid).children() if "node" in child.exe()]
        [listening] = [c.laddr for c in node.net_connections() if c.status == "LISTEN"]
        assert listening.ip == "127.0.0.1"
        with socket.create_connection(listening) as unauthenticated:
            unauthenticated.sendall(b'{"op": "ping", "gen": 1}\n')
            assert unauthenticated.recv(99) == b""
        assert "Cy" in server.list_players()
        parent.kill()
        wait_until(lambda: "Cy" not in server.list_players())


def test_missing_prerequisites_are_reported(server, monkeypatch, tmp_path):
    assert {check.level for check in MineflayerConnection(server.address).diagnose()} == {"ready"}
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        connection = MineflayerConnection(f"localhost:{unused_socket.getsockname()[1]}")
        with pytest.raises(TargetNotFoundError, match=r"ECONNREFUSED.*Check the address"):
            connection.connect()
        monkeypatch.setenv("PLAYGYM_NODE_PACKAGES", str(tmp_path))
        assert [check.level for check in connection.diagnose()] == ["ready", "missing", "missing"]
        with pytest.raises(MissingDependencyError, match="playgym minecraft setup"):
            connection.connect()


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"address": "localhost:99999"},
        {"username": "two words"},
        {"auth": "mojang"},
        {"registry": {"blocks": {"cog": "create:cogwheel"}}},
        {"registry": "absent.json"},
    ],
)
def test_invalid_arguments_are_rejected_before_joining(server, invalid_arguments):
    with pytest.raises(UsageError):
        MineflayerConnection(**{"address": server.address, **invalid_arguments}).connect()
