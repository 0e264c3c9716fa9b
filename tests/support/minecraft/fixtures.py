import pytest

from tests.support.minecraft.flying_squid import FlyingSquidServer


@pytest.fixture(scope="module")
def squid():
    """Flat-terrain server shared by a module. Each test needs its own player name and area."""
    with FlyingSquidServer() as server:
        yield server
