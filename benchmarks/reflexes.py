"""Compare each built-in reflex with the random policy, and generic dodging with standing still."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from playgym.agents import make_env, play
from playgym.envs.arena.game.enemies import DRONE, Enemy
from playgym.envs.profile import list_builtin_profiles, load_profile
from playgym.policies import make_policy
from playgym.policies.generic_reflex import GenericReflex

SEEDS = range(1000, 1030)
ARENA_PLAYER = "player = { colour = [56, 240, 170] }\nbox = [0, 0.35, 1, 0.8]\n"


def write_reflex_profile(directory, game, table):
    """Copy a built-in profile with `table` as its `[reflexes]`, and return the copy's path."""
    source, path = list_builtin_profiles()[game], Path(directory, f"{game}.toml")
    if source.with_suffix("").exists():
        shutil.copytree(source.with_suffix(""), path.with_suffix(""), dirs_exist_ok=True)
    path.write_text(f"{source.read_text()}\n[reflexes]\n{table}\n")
    return path


def count_bolt_hits(directory, table, seeds):
    """Return the total hits by one drone, over 12 s per seed. The seed sets its distance."""
    policy = GenericReflex(
        load_profile(write_reflex_profile(directory, "arena", ARENA_PLAYER + table))
    )
    hits = 0
    with make_env("arena") as env:

        def count_hit(result):
            nonlocal hits
            world = env.unwrapped.target.game.world
            if not result.steps:
                distance = np.random.default_rng(result.seed).uniform(0.7, 1)
                world.combat.enemies = [Enemy(DRONE, world.player.x + 190, distance)]
            hits += world.player.hp < 100
            world.player.hp = 100

        for seed in seeds:
            play(env, policy, seed=seed, max_steps=180, watch=count_hit)
    return hits


def print_scores(game, env, name):
    results = [play(env, make_policy(name, env), seed=seed) for seed in SEEDS]
    scores = np.array([result.score for result in results])
    resampled = np.random.default_rng(0).choice(scores, (10_000, len(scores)))
    low, high = np.percentile(resampled.mean(axis=1), [2.5, 97.5])
    ends = dict(Counter(result.end for result in results))
    print(f"{game:9} {name:7} {scores.mean():5.1f} ({low:.1f} to {high:.1f}) {ends}", flush=True)


def measure_dodging():
    jump = 'action = "jump", within = 0.13'
    tables = {
        "standing still": "",
        "dodging by motion": f"dodge = {{ {jump} }}",
        "dodging by colour": f"dodge = {{ {jump}, colour = [255, 56, 44], tolerance = 90 }}",
    }
    with tempfile.TemporaryDirectory() as directory:
        for label, table in tables.items():
            print(f"{label:18} {count_bolt_hits(directory, table, SEEDS)} bolts hit", flush=True)


if __name__ == "__main__":
    measure_dodging()
    for game in ("arena", "freedoom", "supertux", "circus", "vectoroids"):
        with make_env(game) as env:
            for name in ("fire_left" if game == "vectoroids" else "reflex", "random"):
                print_scores(game, env, name)
