"""Evaluate the Minecraft skills on a flying-squid server, against the server's state.

python -m benchmarks.minecraft_skills [goals] [collect] [build]
"""

import math
import random
import sys
import time
from contextlib import contextmanager
from itertools import product

import gymnasium as gym

from playgym.agents.episode_runner import play
from playgym.policies import make_policy
from tests.support.minecraft.flying_squid import FlyingSquidServer

USER = "playgym"


@contextmanager
def join_server(terrain):
    with FlyingSquidServer(terrain, seed=2) as server:
        settings = {"backend": "server", "address": server.address, "task": "free"}
        with gym.make("playgym:playgym/Minecraft-v0", control="live", **settings) as env:
            env.reset()
            time.sleep(3)  # for the chunks to load
            yield server, env


def run_goal(env, goal):
    policy = make_policy(goal, env)
    return play(env, policy, max_steps=6000), policy.account()


def find_reachable_cells(server, start, radius=14):
    """Flood-fill the server's surface in steps of at most one block, without the planner."""
    heights, queue = {(start[0], start[2]): start[1]}, [start]
    for x, y, z in queue:
        for nx, nz in ((x + 1, z), (x - 1, z), (x, z + 1), (x, z - 1)):
            if (nx, nz) not in heights and math.dist((nx, nz), start[::2]) <= radius:
                ny = server.find_surface_y(nx, nz)
                floor = server.get_block(nx, ny - 1, nz)
                ny -= floor.endswith((":grass", "tall_grass"))
                if abs(ny - y) <= 1 and floor != "minecraft:water":
                    heights[nx, nz] = ny
                    queue.append((nx, ny, nz))
    return queue


def measure_navigation(count=40):
    rng, reached, seconds = random.Random(0), 0, 0.0
    with join_server("diamond_square") as (server, env):
        for _ in range(30):  # walls to walk around
            x, z, along_x = rng.randint(-24, 24), rng.randint(-24, 24), rng.random() < 0.5
            if max(abs(x), abs(z)) > 6:
                y = server.find_surface_y(x, z)
                server.fill((x, y - 2, z), (x + 5 * along_x, y + 3, z + 5 * (not along_x)), "stone")
        for _ in range(count):
            start = tuple(math.floor(part + 0.01) for part in server.get_player(USER)["position"])
            cells = find_reachable_cells(server, start)
            x, y, z = rng.choice([cell for cell in cells if math.dist(cell, start) >= 8])
            result, summary = run_goal(env, f"goto x={x} y={y} z={z} within=0")
            time.sleep(0.1)
            arrived = math.dist(server.get_player(USER)["position"], (x + 0.5, y, z + 0.5)) < 0.71
            arrived &= result.end == "completed"
            reached, seconds = reached + arrived, seconds + result.wall_time_s
            if not arrived:
                print(f"  {start} to {x, y, z}: {result.end}: {summary}")
    print(f"goals 8 to 14 blocks away: {reached} of {count} reached, {seconds / count:.1f} s each")


def measure_collecting():
    with join_server("flat") as (server, env):
        result, summary = run_goal(env, "collect block=dirt count=8")
        items = server.get_player(USER)["items"]
        print(f"{summary} in {result.wall_time_s:.1f} s; inventory on the server: {items}")


def measure_building():
    with join_server("flat") as (server, env):
        server.give(USER, "cobblestone", 82)
        time.sleep(0.5)
        result, summary = run_goal(
            env, "build blueprint='hollow_box 5x4x5 cobblestone' origin=3,5,3"
        )
        cells = product(range(2, 9), range(5, 10), range(2, 9))
        mismatch_count = sum(
            (block == "minecraft:cobblestone")
            != (max(abs(x - 5), abs(y - 6.5) + 0.5, abs(z - 5)) == 2)
            for (x, y, z), block in zip(cells, server.get_blocks((2, 5, 2), (8, 9, 8)), strict=True)
        )
        print(f"{summary} in {result.wall_time_s:.1f} s; mismatched cells: {mismatch_count}")


if __name__ == "__main__":
    parts = {"goals": measure_navigation, "collect": measure_collecting, "build": measure_building}
    for name in sys.argv[1:] or parts:
        parts[name]()
