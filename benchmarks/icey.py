"""Evaluate ICEY's readers and reflex on Arena. Arguments: `levels`, `readings`; by default both."""

import sys
from collections import Counter

from playgym.agents import make_env, play
from playgym.policies import make_policy

SEEDS = range(2000, 2050)
WIDTHS = (480, 854, 1280, 1600, 1920)


def compare_readings(readings, state):
    """Return whether each reading of a gameplay frame matches the ground-truth `state`."""

    def is_close(name, expected, tolerance=0.03):
        if readings[name] is None or expected is None:
            return readings[name] is expected
        return abs(readings[name] - expected) <= tolerance

    return {
        "hp": is_close("hp", state.hp),
        "shield": is_close("shield", state.shield, 1 / 14),
        "boss": is_close("boss", state.boss_hp),
        "combo": bool(readings["combo"]) == bool(state.combo),
        "barrier": readings["barrier"] == state.barrier,
        "enemy_arrow": readings["enemy_arrow"]
        == {"left": -1, None: 0, "right": 1}[state.enemy_arrow],
        "execute": is_close("execute_x", state.execute_prompt and state.execute_prompt[0]),
        "prompt": (readings["prompt_s"] is None) == (not state.interaction_prompt),
        "subtitle": (readings["subtitle_s"] is None) == (state.subtitle is None),
        "no menu": not any(readings[name] for name in ("paused", "upgrade", "death_screen")),
    }


def evaluate_levels(policy_name, seeds, **arguments):
    counts = Counter()
    with make_env("arena", **arguments) as env:

        def count_errors(result):
            if (state := env.unwrapped.true_state()).screen == "play":
                counts.update(frames=1, fight_frames=state.barrier)
                counts.update(
                    k
                    for k, correct in compare_readings(result.readings, state).items()
                    if not correct
                )

        for seed in seeds:
            counts[play(env, make_policy(policy_name, env), seed=seed, watch=count_errors).end] += 1
            state = env.unwrapped.true_state()
            counts.update(offered=state.executes_offered, taken=state.executes_taken)
            counts.update(confirms=state.pause_confirms + state.upgrade_confirms)
    return counts


def print_report(title, counts):
    frames = counts["frames"]
    print(f"{title}: cleared {counts['cleared']} of {len(SEEDS)}", end=", ")
    print(f"executes {counts['taken']} of {counts['offered']}, menu confirms {counts['confirms']}")
    names = (
        "hp",
        "shield",
        "boss",
        "combo",
        "barrier",
        "enemy_arrow",
        "execute",
        "prompt",
        "subtitle",
    )
    print(
        f"  {frames} frames ({counts['fight_frames']} in fights), {counts['no menu']} false menus"
    )
    print(
        "  accuracy:",
        ", ".join(f"{name} {1 - counts[name] / frames:.2%}" for name in names),
        flush=True,
    )


def measure_levels():
    for policy_name, step_hz in (("reflex", 15), ("random", 15), ("reflex", 30), ("reflex", 60)):
        print_report(
            f"{policy_name} at {step_hz} Hz", evaluate_levels(policy_name, SEEDS, step_hz=step_hz)
        )


def measure_readings():
    for width in WIDTHS:
        print_report(
            f"{width} wide", evaluate_levels("reflex", SEEDS, size=(width, round(width * 9 / 16)))
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("levels", "readings"):
        {"levels": measure_levels, "readings": measure_readings}[part]()
