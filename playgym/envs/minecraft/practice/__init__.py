"""A small, seeded, in-process voxel simulator that implements the wire protocol's ops."""

from playgym.envs.minecraft.practice.connection import PracticeConnection

__all__ = ["PracticeConnection"]
