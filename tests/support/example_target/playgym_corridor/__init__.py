"""A playgym target: walk to the right end of a corridor."""

from playgym.envs import TargetSpec, register_target

TARGET = TargetSpec(
    name="corridor",
    env_id="example/Corridor-v0",
    env="playgym_corridor.env:CorridorEnv",
    reading_kinds="playgym_corridor.env:READING_KINDS",
    checks="playgym_corridor.env:run_checks",
    goals="playgym_corridor.policies:GOALS",
    reflex="playgym_corridor.policies:CorridorReflex",
    tools="playgym_corridor.policies:TOOLS",
    playbook="playgym_corridor:playbook.md",
    training_defaults={"steps": 128, "copies": 2, "inputs": ["readings"]},
)
register_target(TARGET)  # so that `gym.make` works after `import playgym_corridor`
