"""A real flying-squid server on loopback, for tests and benchmarks. scripts/test installs it."""

import os
from pathlib import Path

from playgym.devices.minecraft.node import NodeScript
from tests.support.paths import ROOT

os.environ.setdefault("PLAYGYM_NODE_PACKAGES", str(ROOT / ".venv/node"))


class FlyingSquidServer:
    """A 1.20.1 survival server. Players spawn at x = z = 0.5, and at y = 5 on "flat" terrain.

    Each function of `methods` in flying_squid.js is a method here, and acts on the server's state.
    `terrain` is "flat" or "diamond_square". `with_fakes` adds fake eating, chests and crafting,
    which flying-squid lacks.
    """

    def __init__(self, terrain="flat", seed=1, view_distance=4, with_fakes=False):
        self._script = NodeScript(Path(__file__).with_suffix(".js"))
        config = {"terrain": terrain, "seed": seed, "view": view_distance, "withFakes": with_fakes}
        self.process, self.port = self._script.process, self._script.send_request(config)["port"]
        self.address = f"127.0.0.1:{self.port}"

    def __getattr__(self, name):
        def call_method(*arguments):
            return self._script.send_request({"method": name, "args": arguments})["result"]

        return call_method

    def close(self):
        self._script.stop()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
