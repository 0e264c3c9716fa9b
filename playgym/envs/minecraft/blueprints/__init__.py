"""Blueprints from block lists, shapes and schematic files."""

from playgym.envs.minecraft.blueprints.blueprint import Blueprint, BlueprintError
from playgym.envs.minecraft.blueprints.loading import load_blueprint

__all__ = ["Blueprint", "BlueprintError", "load_blueprint"]
