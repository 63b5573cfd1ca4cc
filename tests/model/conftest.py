import pytest
from helpers import customers, trained


@pytest.fixture(scope="session")
def model():
    """The default model with all input and output types. Tests must leave it as it is."""
    return trained(customers(400), epochs=8)


@pytest.fixture
def notices(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
