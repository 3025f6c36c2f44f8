import os
from pathlib import Path

import pytest
from hypothesis import settings

import neuro
import zoo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEURO_SIM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("NEURO_SIM_DATA", "")
    if not folder or not Path(folder).is_dir():
        stop = pytest.fail if os.environ.get("NEURO_SIM_REQUIRE_DATA") else pytest.skip
        stop("NEURO_SIM_DATA does not name a folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def classifier():
    return zoo.distilbert()


@pytest.fixture(scope="session", params=["binary", "graded"])
def network(request, classifier):
    """Two whole DistilBERT blocks and a head, of awkward sizes."""
    return neuro.convert(classifier, zoo.sentences(32, seed=1), request.param, alpha=0.05)


@pytest.fixture(scope="session")
def batch():
    return zoo.sentences(5, seed=2)
