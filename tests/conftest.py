import os
from pathlib import Path

import pytest

import evgram as eg


@pytest.fixture(scope="session")
def street():
    return eg.datasets.load("street")[0]


@pytest.fixture(scope="session")
def model():
    return eg.Model.load("street")


@pytest.fixture
def data():
    return Path(os.environ["EVGRAM_DATA"])
