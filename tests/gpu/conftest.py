"""`make test-gpu` loads only this file, not tests/conftest.py, which imports Hypothesis."""

import os

import pytest

from helpers.synthetic import CACHE_DIRECTORY

os.environ["XDG_CACHE_HOME"] = str(CACHE_DIRECTORY)


@pytest.fixture(scope="session")
def video_path():
    """Real footage with fish, from `make test-gpu VIDEO=FILE`; empty selects a simulated dive."""
    return os.environ.get("VIDEO", "")
