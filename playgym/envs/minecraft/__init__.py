"""Minecraft 1.20.1: one env and one set of skills over three backends."""

from typing import TYPE_CHECKING

from playgym.lazy_exports import export_lazily

if TYPE_CHECKING:
    from playgym.envs.minecraft.env import MinecraftEnv

__all__ = ["MinecraftEnv", "blueprints"]

export_lazily(__name__, {"MinecraftEnv": "env"})
