"""ICEY's reading kinds, and the env base class that it shares with Arena."""

from typing import TYPE_CHECKING

from playgym.lazy_exports import export_lazily

if TYPE_CHECKING:
    from playgym.envs.icey.env import IceyEnv

__all__ = ["IceyEnv"]

export_lazily(__name__, {"IceyEnv": "env"})
