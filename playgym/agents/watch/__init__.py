"""A live web page that shows and controls any env."""

from playgym.agents.watch.wrapper import Watched

__all__ = ["Watched"]
