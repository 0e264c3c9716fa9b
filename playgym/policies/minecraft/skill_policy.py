"""The policy that executes every Minecraft goal."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from playgym.envs.minecraft.env import MinecraftEnv
from playgym.envs.minecraft.skills.jobs import Job, JobReport, Skill
from playgym.errors import UsageError
from playgym.policies.base import Outcome, Policy

_MAX_REPORTED_FAILURES = 10


def unwrap_minecraft_env(env: gym.Env[Any, Any]) -> MinecraftEnv:
    """Return `env.unwrapped`, or raise `UsageError` if it is not a `MinecraftEnv`."""
    if not isinstance(env.unwrapped, MinecraftEnv):
        raise UsageError(f"This goal requires playgym/Minecraft-v0, got {env}.")
    return env.unwrapped


def get_success_end(env: gym.Env[Any, Any]) -> str:
    """Return the `info["end"]` of the environment's solved task, or an empty string."""
    return unwrap_minecraft_env(env).task.success_end


class SkillPolicy(Policy):
    """Schedules `skill` on the env at every step, or the task's solver if `skill` is None."""

    def __init__(self, env: gym.Env[Any, Any], skill: Skill | None) -> None:
        self.env, self._skill = unwrap_minecraft_env(env), skill
        self._job: Job | None = None

    @property
    def report(self) -> JobReport:
        """The status of the current job."""
        return self._job.report if self._job else JobReport()

    def reset(self, seed: int | None = None) -> None:
        """Discard the job, so that the next call starts a new one."""
        self._job = self.outcome = None

    def inform(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Set `outcome` once the job has finished."""
        if self.report.outcome:
            solved = (
                self._skill is None and info["end"] and info["end"] == self.env.task.success_end
            )
            self.outcome = Outcome.COMPLETED if solved else Outcome(self.report.outcome)

    def account(self) -> str:
        """Return the job's message, the failed blocks and any leftover scaffolding."""
        failed = self.report.details.get("failed", [])[:_MAX_REPORTED_FAILURES]
        parts = [
            self.report.message,
            *("{x},{y},{z}: {reason}".format(**block) for block in failed),
        ]
        if leftover_cells := self.report.details.get("left_over"):
            parts.append(f"scaffolding is left at {leftover_cells[:_MAX_REPORTED_FAILURES]}")
        return "; ".join(parts)

    def __call__(self, observation: Any) -> Any:
        """Schedule the job for the next step, and return the idle action, which lets it run."""
        self._job = self._job or self.env.create_job(self._skill)
        self.env.schedule_job(self._job)
        self.reason = self.report.message or "starting"
        return self.env.idle_action.copy()
