"""The tools of `playgym/Minecraft-v0`."""

from typing import Any, Literal

import gymnasium as gym
from pydantic import Field

from playgym.devices.minecraft.forge import ForgeConnection
from playgym.policies.minecraft.skill_policy import unwrap_minecraft_env
from playgym.policies.tools import Tool


class Survey(Tool):
    """Count the blocks around the player by name or, given a name, list the nearest of those."""

    sends_input = False

    block: str | None = Field(None, max_length=200, description="A registry name.")
    radius: int = Field(12, ge=1, le=32)

    def apply_to_env(self, env: gym.Env[Any, Any]) -> object:
        """Query the backend."""
        minecraft = unwrap_minecraft_env(env)
        if self.block:
            return minecraft.call("find_block", block=self.block, radius=self.radius)["matches"]
        return minecraft.call("observe", radius=self.radius).get("blocks")


class Menu(Tool):
    """Read the client's open menu, click one of its buttons, or open a saved world."""

    do: Literal["read", "click", "open_world"] = "read"
    name: str = Field(
        "", max_length=200, description="The button's label, or the world's directory."
    )

    @classmethod
    def is_available(cls, env: gym.Env[Any, Any]) -> bool:
        """Return whether the backend is the Forge client, the only one with menus."""
        return isinstance(unwrap_minecraft_env(env).link, ForgeConnection)

    def apply_to_env(self, env: gym.Env[Any, Any]) -> object:
        """Send the request to the client."""
        minecraft = unwrap_minecraft_env(env)
        if self.do == "read":
            return minecraft.call("screen")
        if self.do == "click":
            return minecraft.call("screen_click", text=self.name)
        return minecraft.call("open_world", world=self.name)


TOOLS = (Survey, Menu)
