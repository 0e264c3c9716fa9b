"""Compare Freedoom's HUD readings with ground truth decoded from its WAD's digits and palettes."""

from collections import Counter

from playgym.agents import make_env, play
from playgym.policies import make_policy
from tests.support.doom_ground_truth import HudGroundTruth

SEEDS = range(1000, 1030)

if __name__ == "__main__":
    ground_truth, counts, distinct_values = HudGroundTruth(), Counter(), set()
    with make_env("freedoom", render_mode="rgb_array") as env:

        def count_matches(result):
            values, palette = ground_truth.read(env.render())
            distinct_values.update(values.values())
            for group in ("all", "flashing")[: 1 + bool(palette)]:
                counts[group, "frames"] += 1
                counts.update((group, k) for k in values if result.readings[k] == values[k])

        for name in ("reflex", "random"):
            for seed in SEEDS:
                play(env, make_policy(name, env), seed=seed, watch=count_matches)
    for group in ("all", "flashing"):
        frames = counts[group, "frames"]
        accuracies = (f"{k} {counts[group, k] / frames:.2%}" for k in ("health", "ammo", "armour"))
        print(f"{group:9} {frames:6} frames, accuracy: {', '.join(accuracies)}")
    print(f"{len(distinct_values)} distinct values")
