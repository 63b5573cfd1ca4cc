import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from colonnade.errors import ConfigError, DataError
from colonnade.export import measures
from colonnade.predict.scores import Score


def test_a_shared_weight_counts_once_and_a_frozen_one_counts():
    layer = torch.nn.Linear(3, 3).requires_grad_(False)
    assert measures.parameter_count(torch.nn.Sequential(layer, layer, torch.nn.BatchNorm1d(3))) == 12 + 6


def test_bytes_on_disk_adds_up_a_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "one").write_bytes(b"123")
    (tmp_path / "inner" / "two").write_bytes(b"12345")
    assert (measures.bytes_on_disk(tmp_path), measures.bytes_on_disk(tmp_path / "one")) == (8, 3)
    with pytest.raises(DataError, match="absent"):
        measures.bytes_on_disk(tmp_path / "absent")


@pytest.mark.parametrize(
    ("values", "tolerance", "expected"),
    [
        ([], 0.1, 0),
        ([0.0, -0.0, 1.0], 0, 2),
        ([1.0, 1.0 + 1e-9, 2.0], 1e-6, 2),
        (range(100), 1, 50),  # Small gaps don't chain into one group.
        ([math.nan, math.nan, math.inf, -math.inf, 1.0], 0.5, 4),
        (torch.tensor([[1, 2], [2, 1]], dtype=torch.bfloat16, requires_grad=True), 0, 2),
    ],
)
def test_distinct_values(values, tolerance, expected):
    assert measures.distinct_values(values, tolerance) == expected


@given(st.lists(st.integers(-20, 20)), st.integers(0, 6))
def test_distinct_values_agree_with_a_slow_count(values, tolerance):
    left, groups = values, 0
    while left:
        left, groups = [each for each in left if each > min(left) + tolerance], groups + 1
    assert measures.distinct_values(values, tolerance) == groups


def test_sparsity():
    assert measures.sparsity([0, -0.0, 1e-9, 1]) == 0.5
    assert measures.sparsity([0, -0.0, 1e-9, 1], 1e-6) == 0.75
    assert measures.sparsity([]) == 0


def test_psnr_is_the_peak_over_the_root_mean_squared_error():
    reference = np.array([-10.0, 1, 2, 3])
    assert measures.psnr(reference, reference + 0.1) == pytest.approx(40)
    assert measures.psnr(reference * 1e200, (reference + 0.1) * 1e200) == pytest.approx(40)
    assert measures.psnr(reference, reference) == math.inf
    assert measures.psnr([0, 0], [0, 1]) == measures.psnr([1, 2], [1, math.nan]) == -math.inf


def test_a_nan_is_an_error_only_on_one_side():
    assert measures.largest_error([1, math.nan, math.inf], [1.5, math.nan, math.inf]) == 0.5
    assert measures.largest_error([1, 2], [1, math.nan]) == math.inf
    assert measures.largest_error(np.uint8([1]), np.uint8([3])) == 2


def test_changed_share_counts_rows():
    assert measures.changed_share(["a", "b", "c", "d"], ["a", "b", "c", "a"]) == 0.25
    assert measures.changed_share([[1, 0], [1, 1]], [[0, 1], [1, 1]]) == 0.5
    assert measures.changed_share([math.nan], [math.nan]) == measures.changed_share([], []) == 0


def test_bad_arguments_are_named():
    with pytest.raises(DataError, match=r"psnr.*\[2\] and \[2, 1\]"):
        measures.psnr([1, 2], [[1], [2]])
    with pytest.raises(DataError, match="changed_share"):
        measures.largest_error(["a"], ["b"])
    with pytest.raises(ConfigError, match="tolerance"):
        measures.distinct_values([1], -1)
    with pytest.raises(ConfigError, match="torch module"):
        measures.parameter_count("model")


@pytest.mark.parametrize(("before", "after"), [(2.0, 3.0), (-2.0, -1.0)])
def test_an_error_that_rises_is_a_drop_also_below_zero(before, after):
    assert Score("own", before, False).change_to(Score("own", after, False))["drop"] == 0.5
