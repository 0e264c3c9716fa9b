"""Train with the defaults on 3 seeds, and compare with the baselines on 30 held-out episodes.

Arguments: freedoom, arena, minecraft, android, clone; by default all. Results are written to
runs/benchmark, and finished runs there are reused.
"""

import os
import sys
from pathlib import Path

from playgym.agents.evaluation import evaluate, record
from playgym.agents.training import Run, train
from playgym.agents.training.learning_curve import plot_learning_curves

OUTPUT_DIRECTORY = Path("runs/benchmark")
SEEDS = range(3)
TARGETS = {
    "freedoom": {},
    "arena": {},
    "minecraft": {"backend": "practice"},
    "android": {"device": "practice"},
}


def load_or_train(name, env, **options):
    if (OUTPUT_DIRECTORY / name).exists():
        run = Run.load(OUTPUT_DIRECTORY / name)
        assert run.progress.finished, f"{run.folder} is unfinished; remove it"
    else:
        run = train(env, OUTPUT_DIRECTORY / name, progress=False, **options)
    summary = f"{run.progress.steps:,} steps in {run.progress.elapsed_s:.0f} s"
    print(f"{name}: {summary}; load {os.getloadavg()[1]:.1f}", flush=True)
    return run


def benchmark_ppo(env):
    runs = {
        f"seed {seed}": load_or_train(f"{env}-{seed}", env, arguments=TARGETS[env], seed=seed)
        for seed in SEEDS
    }
    curves = {label: run.episodes for label, run in runs.items()}
    plot_learning_curves(OUTPUT_DIRECTORY / f"{env}.png", f"PPO on {env.title()}", curves)
    baselines = {name: name for name in ("random", "constant", "reflex")}
    print(evaluate(runs["seed 0"], runs | baselines, progress=False), flush=True)


def benchmark_cloning():
    if not (demonstrations := OUTPUT_DIRECTORY / "teacher").exists():
        record("arena", "reflex", demonstrations, episodes=150, progress=False)
    runs = {
        f"seed {seed}": load_or_train(
            f"clone-{seed}", "arena", algorithm="bc", imitate=demonstrations, seed=seed
        )
        for seed in SEEDS
    }
    print(evaluate("arena", runs | {"reflex": "reflex"}, progress=False), flush=True)


if __name__ == "__main__":
    for target in sys.argv[1:] or [*TARGETS, "clone"]:
        benchmark_cloning() if target == "clone" else benchmark_ppo(target)
