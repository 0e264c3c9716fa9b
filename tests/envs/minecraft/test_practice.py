import base64

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from playgym.devices.minecraft.protocol import KEY_TIMEOUT_TICKS, OpError
from playgym.envs.minecraft.practice import PracticeConnection
from playgym.envs.minecraft.voxel_renderer import SKY_COLOUR
from playgym.envs.minecraft.voxels import Voxels
from tests.support.minecraft.scenarios import FEET_Y


@pytest.fixture
def connection():
    return PracticeConnection(0, "flat")


@pytest.mark.parametrize(
    ("modifier_keys", "speed"), [([], 4.317), (["sprint"], 5.612), (["sneak"], 1.295)]
)
def test_movement_speeds_match_the_game(connection, modifier_keys, speed):
    first, second = (
        connection.call("step", keys=["forward", *modifier_keys], yaw=-90, ticks=20) for _ in "ab"
    )
    assert second["position"][0] - first["position"][0] == pytest.approx(speed, abs=0.002)


def test_jump_height_and_fall_damage_match_the_game(connection):
    heights = [connection.call("step", keys=["jump"])["position"][1] for _ in range(8)]
    assert max(heights) - FEET_Y == pytest.approx(1.2522, abs=0.001)
    connection.call("step", ticks=10)
    connection.world.player.y = FEET_Y + 10
    assert connection.call("state", ticks=40)["health"] == 13


def test_sneaking_stops_at_an_edge_and_keys_time_out(connection):
    connection.world.fill((2, 2, -3), (5, FEET_Y, 3), "air")
    state = connection.call("step", keys=["forward", "sneak"], yaw=-90, ticks=60)
    assert state["position"][:2] == pytest.approx([2.27, FEET_Y], abs=0.04)
    assert connection.call("state", ticks=KEY_TIMEOUT_TICKS)["keys"]
    assert not connection.call("state", ticks=1)["keys"]


def test_attack_and_use_keys_dig_and_place_at_the_crosshair(connection):
    connection.call("step", keys=["attack"], yaw=-90, pitch=60, ticks=17)
    assert connection.world.get_block(1, FEET_Y - 1, 0) == "minecraft:grass_block"
    connection.call("step", keys=["attack"])
    assert connection.world.get_block(1, FEET_Y - 1, 0) == "minecraft:air"
    assert (
        connection.call("step", keys=["forward"], ticks=15)["slots"][0]["item"] == "minecraft:dirt"
    )
    assert connection.call("step", keys=["use"], yaw=0, pitch=20)["slots"] == []
    assert connection.world.get_block(1, FEET_Y, 2) == "minecraft:dirt"


@pytest.mark.parametrize(
    ("op", "cell", "reason"),
    [
        ("place", (0, FEET_Y + 1, 0), "player-occupied"),
        ("place", (2, FEET_Y + 1, 0), "no-support"),
        ("place", (2, FEET_Y - 1, 0), "occupied"),
        ("place", (9, FEET_Y, 0), "too-far"),
        ("dig", (1, FEET_Y, 0), "nothing-there"),
        ("dig", (0, 0, 0), "unbreakable"),
        ("container", (1, FEET_Y - 1, 0), "no-container"),
    ],
)
def test_failed_ops_have_the_protocol_error_codes(connection, op, cell, reason):
    connection.world.give("dirt")
    with pytest.raises(OpError) as error_info:
        connection.call(op, **dict(zip("xyz", cell, strict=True)))
    assert error_info.value.reason == reason


HILLS = PracticeConnection(5)


@given(st.tuples(*[st.integers(-40, 50)] * 3), st.tuples(*[st.integers(1, 5)] * 3))
def test_voxels_op_matches_get_block(origin, size):
    voxels = Voxels.from_reply(HILLS.call("voxels", origin=origin, size=size))
    for offset in np.ndindex(size):
        cell = tuple(np.add(origin, offset).tolist())
        assert voxels.get_block(cell) == HILLS.world.get_block(*cell)


def test_frame_has_correct_sky_occlusion_and_handedness(connection):
    connection.world.fill(
        (1, FEET_Y, 4), (3, FEET_Y + 2, 4), "lava"
    )  # facing south, east is on the left
    connection.world.fill((-9, FEET_Y, 8), (9, FEET_Y + 2, 8), "water")
    connection.call("step", yaw=0, pitch=0)
    data = base64.b64decode(connection.call("frame", width=160, height=90)["data"])
    image = np.frombuffer(data, np.uint8).reshape(90, 160, 3)
    assert tuple(image[2, 80]) == SKY_COLOUR
    assert [image[y, x].argmax() for x, y in ((50, 45), (110, 45), (80, 88))] == [0, 2, 1]
