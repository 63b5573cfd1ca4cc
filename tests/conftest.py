import os

import pytest

pytest.register_assert_rewrite("helpers")

# Two threads on a busy machine are many times slower than one. Child processes inherit this.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def model():
    """The default model with all input and output types. Tests must leave it as it is."""
    from helpers import customers, trained

    return trained(customers(400), epochs=8)


@pytest.fixture
def notices(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
