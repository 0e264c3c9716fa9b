"""Integration tests on a flying-squid server, with the server's state as ground truth."""

import math

import pytest

from playgym.agents.episode_runner import play
from playgym.policies import make_policy
from tests.support.doc_examples import find_example
from tests.support.minecraft.connection_helpers import run_example, wait_until
from tests.support.minecraft.scenarios import make_env

USERNAME = "worker"


@pytest.fixture(scope="module")
def env(squid):
    settings = {"address": squid.address, "username": USERNAME, "render_mode": "rgb_array"}
    with make_env(backend="server", control="live", task="free", **settings) as env:
        env.reset()
        yield env


def run_goal(env, goal):
    policy = make_policy(goal, env)
    assert play(env, policy, max_steps=1500).end == "completed", policy.account()


def test_goto_avoids_a_wall_and_climbs_a_step(squid, env):
    squid.fill((3, 5, -4), (3, 6, 4), "stone")
    squid.fill((5, 5, 0), (6, 5, 1), "stone")
    wait_until(lambda: env.unwrapped.call("block_at", x=6, y=5, z=1)["solid"])
    run_goal(env, "goto x=6 y=6 z=0 within=0")
    wait_until(lambda: math.dist(squid.get_player(USERNAME)["position"], (6.5, 6, 0.5)) < 0.5)
    assert env.render().std() > 10


def test_collected_blocks_can_be_built(squid, env):
    run_goal(env, "collect block=dirt count=3")
    wait_until(lambda: squid.get_player(USERNAME)["items"].get("minecraft:dirt", 0) >= 3)
    run_goal(env, "build blueprint='wall 1x3x1 dirt' origin=12,5,0")
    assert squid.get_blocks((12, 5, 0), (12, 8, 0)) == ["minecraft:dirt"] * 3 + ["minecraft:air"]


def test_stairs_have_the_blueprint_facing(squid, env):
    squid.give(USERNAME, "oak_stairs", 1)
    wait_until(lambda: "minecraft:oak_stairs" in env.reset()[1]["inventory"])
    run_goal(env, """build blueprint='[[0,0,0,"oak_stairs[facing=south]"]]' origin=10,5,-1""")
    assert squid.get_facing(10, 5, -1) == "south"


def test_documented_example_runs_on_the_server(squid, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = find_example("minecraft-backends.md", "address=localhost")
    [_, output] = run_example(
        text.replace("localhost:25565", squid.address).replace("x=100 z=-40", "x=-2 z=2")
    )
    assert "completed" in output


def test_chat_reaches_the_server(squid, env):
    run_goal(env, "chat text=你好")
    wait_until(lambda: "你好" in squid.get_chat_messages())
