from tests.support.android.fixtures import *  # noqa: F403
