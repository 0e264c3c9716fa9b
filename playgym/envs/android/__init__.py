"""`playgym/Android-v0`: phones, emulators and the practice device."""

from typing import TYPE_CHECKING

from playgym.lazy_exports import export_lazily

if TYPE_CHECKING:
    from playgym.envs.android.env import AndroidEnv

__all__ = ["AndroidEnv", "phone"]

export_lazily(__name__, {"AndroidEnv": "env"})
