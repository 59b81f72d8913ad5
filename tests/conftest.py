import os
import random

import cv2
import pytest
from hypothesis import settings

from helpers.synthetic import CACHE_DIRECTORY
from uw_recon_ros import Pipeline, Settings
from uw_recon_ros.backends import BackendManager
from uw_recon_ros.ros.dds_config import configure_shared_memory, restrict_discovery_to_localhost

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")
WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
restrict_discovery_to_localhost(random.randrange(20, 60, 4) + WORKER_INDEX % 4)
configure_shared_memory()
os.environ["HF_HOME"] = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
# httpcore2 overflows on a timeout of weeks, which some environments set to disable the timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 3600))
os.environ["XDG_CACHE_HOME"] = str(CACHE_DIRECTORY)
cv2.setRNGSeed(0)


@pytest.fixture(scope="session")
def engines():
    return BackendManager(Settings(backend="cpu"))


@pytest.fixture
def make_pipeline(engines):
    """A factory for pipelines that all use the default bundle's CPU engines."""
    return lambda **settings: Pipeline(engines=engines, **settings)
