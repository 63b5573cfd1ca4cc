import json
import math
from collections import Counter

import numpy as np
import pytest

from colonnade.errors import ComponentError
from colonnade.metrics.accumulator import Accumulator
from colonnade.metrics.histogram import Histogram
from colonnade.metrics.metric import MeanMetric
from colonnade.metrics.moments import Moments

pytestmark = pytest.mark.filterwarnings("error")


def restored(accumulator, fresh):
    fresh.load_state(json.loads(json.dumps(accumulator.state(), allow_nan=False)))
    return fresh


def in_pieces(make, seed, *columns):
    """Random batches on three workers, whose saved states are merged in a random order."""
    rng = np.random.default_rng(seed)
    workers = [make() for _ in range(3)]
    rows = len(columns[0])
    for part in np.split(rng.permutation(rows), np.sort(rng.integers(0, rows + 1, 12))):
        workers[rng.integers(3)].update(*(column[part] for column in columns))
    total = workers.pop(rng.integers(3))
    for worker in [*workers, make()]:
        total.merge(restored(worker, make()))
    return total


class Custom(Accumulator):
    def __init__(self):
        self.setting = len
        self.best = -math.inf
        self.batches = []
        self.seen = Counter()
        self.nested = {"all": [Moments()]}

    def update(self, values):
        self.best = max(self.best, values.max())
        self.batches.append(values)
        self.seen.update((int(value), "x") for value in values.ravel())
        self.nested["all"][0].update(values)

    def merge(self, other):
        raise NotImplementedError

    def result(self):
        batches = [(batch.dtype, batch.tolist()) for batch in self.batches]
        return self.best, batches, self.seen.most_common(), self.nested["all"][0].result(), self.setting


def test_a_users_accumulator_needs_no_state_methods():
    first = Custom()
    assert restored(first, Custom()).result() == first.result()
    first.update(np.array([[1, 2], [2, 3]], np.float32))
    second = restored(first, Custom())
    for accumulator in (first, second):
        accumulator.update(np.array([3]))
    assert second.result() == first.result()


def test_a_mean_metric_needs_only_per_row():
    class Scaled(MeanMetric):
        def __init__(self, by=2):
            self.by = by

        def per_row(self, predicted, target):
            return self.by * (predicted - target)

    metric = in_pieces(Scaled, 0, np.arange(5.0), np.zeros(5))
    assert metric.result() == 4
    assert math.isnan(restored(Scaled(), metric).result())
    with pytest.raises(ComponentError, match="one value for each row"):
        metric.update(np.zeros((3, 1)), np.zeros(3))


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1e9, 1), (1e300, 1e299), (0, 1e-300)])
def test_moments(centre, scale):
    noise = np.random.default_rng(0).normal(size=1000)
    values = centre + scale * noise
    moments = in_pieces(Moments, 1, np.append(values, [np.nan] * 50))
    assert (moments.count, moments.minimum, moments.maximum) == (1000, values.min(), values.max())
    assert (moments.mean - centre) / scale == pytest.approx(noise.mean(), abs=1e-6)
    assert moments.std / scale == pytest.approx(noise.std(), rel=1e-6)
    assert moments.variance == pytest.approx(scale * scale * float(noise.var()), rel=1e-6)


def test_moments_at_the_edges():
    constant = in_pieces(Moments, 0, np.full(100, 0.1))
    assert (constant.mean, constant.variance) == (0.1, 0)
    huge = in_pieces(Moments, 0, np.array([1.7e308, -1.7e308] * 5))
    assert abs(huge.mean) < 1e300 and huge.std == pytest.approx(1.7e308)
    empty = in_pieces(Moments, 0, np.full(5, np.nan))
    assert (empty.count, empty.mean, empty.variance) == (0, 0, 0)


def test_a_histogram_is_exact_up_to_its_limit():
    values = np.random.default_rng(0).integers(-50, 50, 5000) / 7
    histogram = in_pieces(lambda: Histogram(100), 0, np.append(values, [np.nan]))
    distinct, counts = np.unique(values, return_counts=True)
    assert histogram.exact
    assert (
        histogram.values.tolist() == distinct.tolist() and histogram.counts[:, 0].tolist() == counts.tolist()
    )
    qs = np.linspace(0, 1, 201)
    np.testing.assert_allclose(histogram.quantiles(qs), np.quantile(values, qs), atol=1e-9)
    histogram.update([1000.0])
    assert not histogram.exact


@pytest.mark.parametrize("limit", [1, 2, 37, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_a_histogram_depends_on_the_values_alone(limit, seed):
    rng = np.random.default_rng(seed)
    values = np.concatenate(
        [rng.normal(size=3000), 1e9 + rng.integers(0, 99, 900), [0.0, -0.0, -1e308, 1e308]]
    )
    column = rng.integers(0, 2, len(values))
    whole = Histogram(limit, 2)
    whole.update(values, column.astype(bool))
    assert in_pieces(lambda: Histogram(limit, 2), seed, values, column).state() == whole.state()
    assert limit / 2 <= len(whole.values) <= limit and np.isin(whole.values, values).all()
    expected = np.zeros_like(whole.counts)
    np.add.at(expected, (np.searchsorted(whole.values, values, "right") - 1, column), 1)
    assert (whole.counts == expected).all()


@pytest.mark.parametrize("centre", [0, 1e9])
def test_binned_quantiles_are_close_in_rank(centre):
    values = centre + np.random.default_rng(0).normal(size=100_000)
    qs = np.linspace(0, 1, 101)
    found = in_pieces(lambda: Histogram(8192), 0, values).quantiles(qs)
    assert np.abs(np.searchsorted(np.sort(values), found) / len(values) - qs).max() < 0.002


def test_an_empty_histogram():
    histogram = in_pieces(lambda: Histogram(8, 2), 0, np.full(3, np.nan))
    assert histogram.exact and histogram.counts.shape == (0, 2) and np.isnan(histogram.quantiles([0.5])).all()
