"""Compare training and evaluation throughput on two loopback Ray nodes with local workers."""

import tempfile
import time

from playgym.agents.evaluation import evaluate
from playgym.agents.training import train
from tests.support.ray_cluster import LoopbackCluster


def measure_training_rate(name, steps, **worker_options):
    """Return the steps per second between the ends of the first and the last episode."""
    with tempfile.TemporaryDirectory() as directory:
        run = train(name, directory, steps=steps, max_steps=256, progress=False, **worker_options)
        first, *_, last = run.episodes
    return (last.step - first.step) / (last.elapsed_s - first.elapsed_s)


def measure_evaluation_rate(name, episodes, **worker_options):
    """Return the steps per second of a recorded evaluation, including worker startup."""
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        result = evaluate(
            name, "random", directory, episodes=episodes, progress=False, **worker_options
        )
        return sum(e.steps for e in result[0].episodes) / (time.perf_counter() - start)


JOBS = [
    (measure_training_rate, "arena", 16384),
    (measure_training_rate, "freedoom", 6144),
    (measure_evaluation_rate, "arena", 30),
    (measure_evaluation_rate, "freedoom", 20),
]

if __name__ == "__main__":
    local_rates = [measure_rate(name, size, workers=2) for measure_rate, name, size in JOBS]
    with LoopbackCluster() as cluster:
        cluster.add_node()
        cluster.add_node()
        evaluate("arena", "random", episodes=2, max_steps=1, workers=2, ray=cluster.address)
        for local_rate, (measure_rate, name, size) in zip(local_rates, JOBS, strict=True):
            ray_rate = measure_rate(name, size, workers=2, ray=cluster.address)
            summary = f"{local_rate:.0f} steps/s locally, {ray_rate:.0f} on Ray"
            print(
                f"{measure_rate.__name__} {name}: {summary}: {ray_rate / local_rate:.0%}",
                flush=True,
            )
