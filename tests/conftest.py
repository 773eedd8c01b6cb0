import functools

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from cora.common.errors import CoraError
from cora.crypto import generate_keypair
from cora.live.setup.mosquitto import program
from support import lacking

threadpool_limits(1)  # the tests already run side by side, and BLAS threads would only wait for each other

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_keypair = functools.cache(lambda _: generate_keypair(2048))


@pytest.fixture
def public():
    return _keypair(0)[0]


@pytest.fixture
def private():
    return _keypair(0)[1]


@pytest.fixture
def stranger():
    return _keypair(1)[1]


@pytest.fixture
def mosquitto():
    try:
        program()
    except CoraError as error:
        lacking(str(error))
