import subprocess

import pyarrow.parquet as pq
import pytest
from engine.tasks import TESTS, python


@pytest.mark.slow
def test_the_example_reads_97_percent_of_held_out_digits(tmp_path):
    from sklearn.datasets import load_digits  # Slow to import, and the quick tier has no use for it.

    with python(TESTS.parent / "examples/own_module.py", cwd=tmp_path, stdout=subprocess.PIPE) as child:
        printed = child.stdout.read().decode()
    assert child.returncode == 0
    rows = pq.read_table(tmp_path / "digits_predictions.parquet").to_pydict()
    accuracy = (load_digits().target[rows["row"]] == rows["predicted"]).mean()
    assert accuracy >= 0.97
    assert f"359 held-out digits: {accuracy:.1%}" in printed
