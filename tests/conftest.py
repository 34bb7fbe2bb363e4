import os
from pathlib import Path

import pytest
from hypothesis import settings

import evgram as eg

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def street():
    return eg.datasets.load("street")[0]


@pytest.fixture(scope="session")
def model():
    return eg.Model.load("street")


@pytest.fixture(scope="session")
def parse(model, street):
    return model.parse(street)


@pytest.fixture
def data():
    return Path(os.environ["EVGRAM_DATA"])


@pytest.fixture
def hasty(monkeypatch):
    """Train on less, in this process."""
    from evgram.sources.learned import WORDS
    from evgram.training.methods import GRIDS

    for name, value in [
        ("training.readers.STEPS", 160),
        ("training.readers.ENSEMBLE", 1),
        ("training.readers.CONTEXT_UNITS", 32),
        ("training.readers.MAP_UNITS", 32),
        ("training.methods.STEPS", 60),
        ("training.methods.UNITS", 32),
        ("training.methods.GRIDS", {name: grid[::2] for name, grid in GRIDS.items()}),
        ("training.sources.WORDS", dict.fromkeys(WORDS, 48)),
        ("priors.SAMPLES", 1200),
        ("priors.PRIOR_SAMPLES", 1000),
    ]:
        monkeypatch.setattr(f"evgram.{name}", value)
