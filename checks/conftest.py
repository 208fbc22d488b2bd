from nodeproof.pytest_plugin import *  # noqa: F403
