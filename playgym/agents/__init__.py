"""Code that calls `env.step`: episode runners, LLM agents, MCP, training and evaluation."""

from playgym.agents.background_runner import Runner
from playgym.agents.episode_runner import EpisodeResult, make_env, play

__all__ = ["EpisodeResult", "Runner", "make_env", "play"]
