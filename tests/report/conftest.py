import pytest
from cli.conftest import refused, run  # noqa: F401
from helpers import customers, untrained
from report.samples import as_csv, relabelled


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """A run with a binary, a number and a category output, whose labels are hostile."""
    path = tmp_path_factory.mktemp("runs") / "first"
    test = relabelled(customers(100, seed=1))
    test["age"][0], test["job"][1:3] = None, ["judge", "judge"]
    untrained(epochs=4, batch_size=32, learning_rate=0.03).train(
        relabelled(customers(300)),
        test_set=as_csv(test, path.parent / "test.csv"),
        output_directory=path,
        explain=True,
    )
    return path
