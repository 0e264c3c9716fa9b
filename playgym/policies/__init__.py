"""Scripted policies, which map observations to actions."""

from playgym.policies.base import Policy, Reflex
from playgym.policies.factory import make_policy

__all__ = ["Policy", "Reflex", "make_policy"]
