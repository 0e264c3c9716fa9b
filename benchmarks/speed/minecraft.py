"""Minecraft: the practice world, blueprints, building, a server's steps and path planning."""

import gzip
import io
import math
import time
from contextlib import closing
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, median

import gymnasium as gym
import nbtlib
import numpy as np
import psutil

from benchmarks.speed.measurement import (
    Measurement,
    measure_command_s,
    measure_median_s,
    measure_python_s,
)
from playgym.agents.episode_runner import play
from playgym.devices.minecraft.mineflayer_connection import MineflayerConnection
from playgym.devices.minecraft.node import NodeScript
from playgym.envs.minecraft.blueprints import load_blueprint
from playgym.envs.minecraft.pathfinding import PathGoal
from playgym.envs.minecraft.player_controller import PlayerController
from playgym.envs.minecraft.skills.jobs import run_without_input
from playgym.envs.minecraft.skills.navigation import plan_path
from playgym.policies import make_policy
from playgym.wrappers import GoalWrapper
from tests.support.minecraft.flying_squid import FlyingSquidServer
from tests.support.minecraft.schematic_files import (
    build_litematic,
    build_mcedit,
    build_region,
    build_sponge,
    build_structure,
    serialize_nbt,
)

make_env = partial(gym.make, "playgym:playgym/Minecraft-v0", backend="practice")
RADII = {"245 voxels": (3, 2, 3), "2,475 voxels": (7, 5, 7)}
VIEW_DISTANCE, RUNS = 9, 5
HEADINGS = {"flat": (0, 25, 45), "wall": (0, 10), "rough": (0, 25, 45, 110)}


def measure_step_s(env, steps, mask=1, clock=time.perf_counter):
    """Return the mean time of a step with random actions, including resets."""
    with closing(env):
        env.reset(seed=11)
        env.action_space.seed(11)
        actions, start = [env.action_space.sample() * mask for _ in range(steps)], clock()
        for action in actions:
            ends = env.step(action)[2:4]
            if isinstance(env, gym.Env) and any(ends):
                env.reset()
        return (clock() - start) / steps


def measure_practice():
    times = {
        size: measure_step_s(make_env(radius=radius), 10_000) for size, radius in RADII.items()
    }
    yield Measurement("a practice step", "env", times)
    times = {
        f"{w}x{h}": measure_step_s(make_env(pixels=(w, h)), 300) for w, h in ((64, 64), (240, 180))
    }
    yield Measurement("a practice step with an image", "env", times)
    yield Measurement("a new practice world", "env", {"": measure_median_s(make_env().reset, 100)})
    for label, kind in (("in process", "Sync"), ("in subprocesses", "Async")):
        vector = getattr(gym.vector, f"{kind}VectorEnv")
        times = {
            f"{n} envs": measure_step_s(vector([make_env] * n), 4000 // n) / n for n in (2, 20)
        }
        yield Measurement(f"a practice step, per env, {label}", "vector env", times)

    def collect_dirt(count):
        env = GoalWrapper(make_env())
        env.reset(seed=11)
        assert env.step(f"collect block=dirt count={count}")[-1]["outcome"] == "completed"

    times = {f"{n} blocks": measure_median_s(partial(collect_dirt, n), 3) for n in (4, 40)}
    yield Measurement("the `collect` goal", "wrapper", times)

    def build_box(shape):
        env = make_env(
            task="build", terrain="flat", blueprint=f"{shape} stone", origin=(-20, 12, -20)
        )
        assert play(env, make_policy("reflex", env), seed=11).end == "built"

    shapes = {"212 blocks": "hollow_box 8x5x8", "2,216 blocks": "hollow_box 28x8x28"}
    times = {size: measure_median_s(partial(build_box, shape), 1) for size, shape in shapes.items()}
    yield Measurement("building a hollow box", "env", times)


def measure_blueprints(directory):
    """Time loading files with 70% air, runs of five blocks, and 400 block states."""
    palette = ["minecraft:air", *(f"mod:block_{n}[lit=true]" for n in range(1, 400))]
    rng = np.random.default_rng(11)

    def generate_blocks(cells):
        size = (10, cells // 2500, 50) if cells < 10**6 else (20, cells // 10_000, 100)
        return (rng.integers(400, size=size) * (rng.random(size) < 0.3)).repeat(5, axis=0)

    def parse_nbt(path):
        return nbtlib.File.parse(io.BytesIO(gzip.decompress(path.read_bytes())))

    for name, write, cells in (
        ("Sponge", partial(build_sponge, palette, version=3), 10**6),
        ("Litematica", lambda blocks: build_litematic(build_region(palette, blocks)), 10**6),
        ("MCEdit", lambda blocks: build_mcedit(blocks % 200, blocks // 200), 10**6),
        ("structure", partial(build_structure, palette), 5000),
    ):
        files = {f"{n:,} cells": directory / f"{name}{n}" for n in (cells, 10 * cells)}
        for path, n in zip(files.values(), (cells, 10 * cells), strict=True):
            path.write_bytes(serialize_nbt(write(generate_blocks(n))))
        playgym_s, baseline_s = (
            {size: measure_median_s(partial(read, path), 5) for size, path in files.items()}
            for read in (load_blueprint, parse_nbt)
        )
        yield Measurement(
            f"loading a {name} file",
            "function",
            playgym_s,
            "gzip, nbtlib: parsing only",
            baseline_s,
        )
        if name == "Sponge":
            script = "import sys, nbtlib; nbtlib.load(sys.argv[1])"
            playgym_s = {
                size: measure_command_s("minecraft", "blueprint", path)
                for size, path in files.items()
            }
            baseline_s = {
                size: measure_python_s("-c", script, path) for size, path in files.items()
            }
            yield Measurement(
                "block counts of a Sponge file",
                "command",
                playgym_s,
                "nbtlib: parsing only",
                baseline_s,
            )


def measure_server():
    def get_cpu_s():  # of this process and the sidecar
        sidecars = [p for p in psutil.Process().children() if "main.js" in "".join(p.cmdline())]
        return time.process_time() + sum(sum(p.cpu_times()[:2]) for p in sidecars)

    action_mask = np.array([1, 1, 1, 1, 0, 1, 1, 1])
    with FlyingSquidServer() as server:
        make_server_env = partial(
            make_env, backend="server", address=server.address, control="live", task="free"
        )
        with make_server_env(username="first") as env:
            yield Measurement("joining a server", "env", {"": measure_median_s(env.reset, 1)})
        for feature, clock in (
            ("", time.perf_counter),
            (": CPU time, including the sidecar", get_cpu_s),
        ):
            times = {
                size: measure_step_s(
                    make_server_env(radius=radius, username=f"p{radius[0]}{len(feature)}"),
                    60,
                    action_mask,
                    clock,
                )
                for size, radius in RADII.items()
            }
            yield Measurement(f"a server step of one 50 ms tick{feature}", "env", times)


def time_planning(controller, start, goal):
    controller.state.position = start[0] + 0.5, start[1], start[2] + 0.5
    start_s = time.perf_counter()
    controller.get_terrain(goal[1], refresh=True)
    route = run_without_input(plan_path(controller, PathGoal(goal)))
    return time.perf_counter() - start_s, route


def get_path_length(cells):
    return sum(math.dist(a, b) for a, b in pairwise(cells))


def compare_planners(server, baseline, controller, blocks, heading):
    """Return the times of the baseline, playgym, and playgym with fetching; None if unsolved."""

    def find_ground_cell(x, z):
        y = server.find_surface_y(x, z)
        return x, y - server.get_block(x, y - 1, z).endswith(("grass", "water")), z

    x, z = (round(blocks / 2 * f(math.radians(heading))) for f in (math.cos, math.sin))
    start, goal = find_ground_cell(-x, -z), find_ground_cell(x, z)
    if not (first := baseline.send_request({"start": start, "goal": goal}))["solved"]:
        return None
    runs = 1 if first["ms"] > 300 else 4 * RUNS if first["ms"] < 50 else RUNS  # JIT warm-up
    baseline_s = [
        baseline.send_request({"start": start, "goal": goal})["ms"] / 1000 for _ in range(runs)
    ]
    with_fetch_s = [time_planning(controller, start, goal)[0] for _ in range(2 * RUNS)]
    controller.read_voxels, controller.read_voxel_batch = (
        cache(controller.read_voxels),
        cache(controller.read_voxel_batch),
    )
    times, routes = zip(
        *(time_planning(controller, start, goal) for _ in range(RUNS + 1)), strict=True
    )
    del controller.read_voxels, controller.read_voxel_batch
    assert (
        routes[0].reaches_goal
        and get_path_length(routes[0].cells) <= get_path_length(first["cells"]) + 0.01
    )
    return [median(samples[-RUNS:]) for samples in (baseline_s, times, with_fetch_s)]


def measure_pathfinding(kind):
    """Yield geometric means over the headings. No path may be longer than the baseline's."""
    with (
        FlyingSquidServer(
            "diamond_square" if kind == "rough" else "flat", 2, VIEW_DISTANCE
        ) as server,
        closing(MineflayerConnection(server.address)) as connection,
    ):
        if kind == "wall":
            server.fill((0, 5, -30), (0, 7, 30), "stone")
        baseline = NodeScript(Path(__file__).with_name("minecraft_paths.js"))
        controller = PlayerController(connection, None, (0, 0, 0), False)
        try:
            baseline.send_request({"port": server.port})
            controller.connect()
            controller.reset_state()
            for user in server.list_players():  # distant chunks are sent only after a move
                server.teleport(user, 15.5, server.find_surface_y(15, 15), 15.5)
            corners = [{"x": x, "y": 1, "z": z} for x in (-120, 120) for z in (-120, 120)]
            while baseline.send_request({})["chunks"] < (2 * VIEW_DISTANCE) ** 2 or not all(
                reply["ok"] for reply in connection.call_many("block_at", corners)
            ):
                time.sleep(0.2)
            baseline_s, playgym_s, with_fetch_s = {}, {}, {}
            for blocks in (50, 200):
                results = filter(
                    None,
                    (
                        compare_planners(server, baseline, controller, blocks, h)
                        for h in HEADINGS[kind]
                    ),
                )
                size, means = f"{blocks} blocks", map(geometric_mean, zip(*results, strict=True))
                baseline_s[size], playgym_s[size], with_fetch_s[size] = means
        finally:
            baseline.stop()
    for feature, times in (("", playgym_s), (", including block fetches", with_fetch_s)):
        yield Measurement(
            f"path planning, {kind}{feature}",
            "function",
            times,
            "mineflayer-pathfinder",
            baseline_s,
        )


def run_benchmarks(directory):
    yield from measure_practice()
    yield from measure_blueprints(directory)
    yield from measure_server()
    for kind in HEADINGS:
        yield from measure_pathfinding(kind)
