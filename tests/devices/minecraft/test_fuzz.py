"""Fuzz both ends of the protocol with malformed messages."""

import json
import random
import socket
from contextlib import closing

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from playgym.devices.minecraft.mineflayer_connection import MineflayerConnection
from playgym.devices.minecraft.protocol import BASIC_OPS, OpError
from playgym.devices.minecraft.response_schemas import validate_reply
from playgym.devices.minecraft.socket_connection import _JsonLinesSocket
from playgym.envs.minecraft.practice import PracticeConnection
from playgym.errors import TargetLostError
from playgym.policies import make_policy
from tests.support.faults.minecraft import corrupt_json
from tests.support.minecraft.connection_helpers import wait_until
from tests.support.minecraft.fake_client import BridgeHarness
from tests.support.minecraft.scenarios import make_env
from tests.support.resource_limits import limit_resources

RNGS = st.integers().map(random.Random)
GOALS = ["collect block=dirt", "goto x=2 z=1", "craft item=stick", "withdraw item=dirt", "fight"]
GOALS += ["drop item=oak_log", "eat", "follow", "build blueprint='box 1 oak_log'"]


@given(st.booleans(), st.sampled_from(GOALS), RNGS)
@example(False, GOALS[0], random.Random(287711))  # its ping reply lists no op that releases keys
def test_malformed_reply_is_tolerated_or_reported_as_target_lost(basic_ops_only, goal, rng):
    game, ops = PracticeConnection(0, "flat"), []
    game.world.give("oak_log", 2)
    game.world.give("bread")
    game.world.append_chat("hello")
    game.world.fill((2, 12, 2), (2, 12, 2), "chest")
    game.world.spawn("player", "player", (3, 12, 0), "Ann")
    game.world.spawn("mob", "zombie", (0, 12, 2))
    game.world.player.food = 5

    def send_requests(_, requests, timeout_s):
        replies = []
        for request in json.loads(json.dumps(requests)):
            [reply] = game.call_many(op := request.pop("op"), [request | {"token": None}])
            reply = json.loads(
                json.dumps(reply | {"ops": list(BASIC_OPS)} if basic_ops_only else reply)
            )
            if op not in ops[-3:]:
                ops.append(op)
                if rng.random() < 0.2 and isinstance(corrupted := corrupt_json(rng, reply), dict):
                    reply = corrupted
            replies.append(validate_reply(request | {"op": op}, reply))
        return replies

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("socket.create_connection", lambda *_: socket.socket())
        patch.setattr(_JsonLinesSocket, "send_requests", send_requests)
        patch.setattr("time.sleep", lambda _: None)
        arguments = {"address": "localhost:1", "game_dir": "absent", "control": "live"}
        pixels = None if basic_ops_only else (8, 8)
        with (
            make_env(backend="forge", task="free", pixels=pixels, **arguments) as env,
            limit_resources(5),
        ):
            observation, info = env.reset()
            policy = make_policy(goal, env)
            for _ in range(4):
                observation, *_, info = env.step(policy(observation))
                assert observation in env.observation_space
                if info["end"]:
                    break


ARGUMENTS = {
    "step": {"keys": ["sneak"], "yaw": 5, "pitch": 5, "slot": 1, "around": [1, 1, 1], "since": 0},
    "state": {"radius": 4, "around": [1, 1, 1], "since": 0},
    "voxels": {"origin": [0, 0, 0], "size": [1, 1, 1]},
    "select_slot": {"slot": 0},
    "nearby": {"radius": 4, "kind": "mob"},
    "attack": {"id": 1},
    "chat_log": {"since": 0},
    **{op: {"x": 9, "y": 4, "z": 0} for op in ("block_at", "look", "dig", "place")},
    **{op: {"item": "dirt"} for op in ("select_item", "drop", "eat")},
}


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    game = BridgeHarness(tmp_path_factory.mktemp("game"), tick_s=0.003)
    game.status = game.enter_world()
    yield game
    game.simulate_crash()


@pytest.fixture(scope="module")
def sidecar(squid):
    with closing(MineflayerConnection(squid.address)) as connection:
        connection.connect()
        yield connection


def create_invalid_arguments(rng, op):
    arguments = json.loads(json.dumps(ARGUMENTS[op]))
    name = rng.choice(sorted(arguments))
    return arguments | {name: corrupt_json(rng, arguments[name])}


@given(st.sampled_from(sorted(ARGUMENTS)), st.binary(max_size=9), RNGS)
def test_bridge_replies_or_disconnects_and_releases_keys(bridge, op, noise, rng):
    request = {
        "op": op,
        "gen": 1,
        "token": bridge.status["token"],
        **create_invalid_arguments(rng, op),
    }
    with socket.create_connection(("127.0.0.1", bridge.status["port"]), 60) as peer:
        peer.sendall(json.dumps(request).encode() + b"\n")
        with peer.makefile("rb") as lines:
            line = lines.readline()
        assert json.loads(line)["gen"] == 1 if line else "NaN" in json.dumps(request)
        peer.sendall(noise)
    wait_until(lambda: not bridge.get_pressed_keys())
    assert abs(bridge.client.world.player.yaw) <= 360


@given(st.sampled_from(sorted(ARGUMENTS)), RNGS)
def test_sidecar_replies_and_stays_connected(squid, sidecar, op, rng):
    try:
        sidecar.call(op, **create_invalid_arguments(rng, op), ticks=0)
    except OpError as error:
        assert str(error)
    except TargetLostError as error:
        pytest.fail(str(error))
    assert squid.list_players() == ["playgym"]
