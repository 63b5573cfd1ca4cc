import pytest

from colonnade.testing import temporary_registrations


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    with temporary_registrations():
        yield
