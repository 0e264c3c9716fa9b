import pytest

from tests.support.desktop.scenario import DesktopScenario
from tests.support.desktop.virtual_desktop import VirtualDesktop


@pytest.fixture(scope="module")
def x11_scenario(tmp_path_factory):
    with VirtualDesktop(tmp_path_factory.mktemp("x11")) as desktop:
        yield DesktopScenario(desktop)


@pytest.fixture(scope="module")
def wine_scenario(tmp_path_factory):
    with VirtualDesktop(tmp_path_factory.mktemp("wine"), wine=True) as desktop:
        yield DesktopScenario(desktop)


@pytest.fixture
def x11(x11_scenario):
    """The scenario for X11-specific behaviour and for platform-independent logic."""
    yield from x11_scenario.set_up_test()


@pytest.fixture
def wine(wine_scenario):
    yield from wine_scenario.set_up_test()


@pytest.fixture(params=["x11", "wine"])
def scenario(request):
    """The scenario on X11, then under Wine."""
    return request.getfixturevalue(request.param)
