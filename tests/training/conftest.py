import logging

import pytest

from helpers.training_data import write_datasets


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    return write_datasets(tmp_path_factory.mktemp("data"))


@pytest.fixture
def dataset_log(caplog):
    caplog.set_level(logging.INFO, "uw_recon_ros")
    return caplog
