import pytest

import mdp_guarantees as mg


@pytest.fixture(scope="package")
def river():
    """Short tamarisk episodes: 1,200 to fit on and 2,000 held out."""
    return mg.collect("tamarisk", 3200, horizon=12, seed=0).split(n_test=2000)


@pytest.fixture(scope="package")
def river_model(river):
    return mg.fit(river[0], method="tight")


@pytest.fixture(scope="package")
def battles():
    return mg.collect("starcraft-sim", 2000, seed=0).split(n_test=800)
