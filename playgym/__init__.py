"""Real, unmodified games as Gymnasium environments. Importing this package registers them."""

from playgym import envs  # registers the built-in targets
from playgym.lazy_exports import export_lazily

__all__ = ["agents", "envs", "errors", "policies", "replays", "safety", "vision", "wrappers"]

export_lazily(__name__)
