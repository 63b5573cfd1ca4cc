"""A 95% interval covers the true score about so often, and a comparison tells noise from a difference."""

import copy

import numpy as np
import pytest

from colonnade.predict.differences import difference
from colonnade.predict.losses import row_losses
from colonnade.predict.scores import Scores

METRICS = {
    "churn": ["roc_auc", "accuracy", "average_precision", "precision", "recall", "f1"],
    "spend": ["root_mean_squared_error", "mean_absolute_error", "r2"],
    "tier": ["accuracy"],
}


def draw(feature, random, groups, size, skill=1.0):
    """Return logits, truths and groups. The rows of a group share most of their signal and of their noise."""
    owners = np.repeat(np.arange(groups), size)
    shape = (groups, feature.output_size)
    signal, noise = (
        0.9 * random.normal(size=shape)[owners] + 0.45 * random.normal(size=(len(owners), shape[1]))
        for _ in "ab"
    )
    value = skill * signal + noise
    if feature.type == "number":
        return signal.astype(np.float32), feature.scale.undo(value[:, 0] / 3 + signal[:, 0] * 2 / 3), owners
    truth = value.argmax(1) if feature.type == "category" else (value[:, 0] > 0.5).astype(np.int64)
    return signal.astype(np.float32), truth, owners


def scores_of(feature, logits, truth, groups=None):
    scores = Scores(feature, row_losses).for_segment()
    scores.update(feature.answer(logits), truth, groups=groups)
    return scores


def output(model, name):
    return next(each for each in model.fitted.layout.outputs if each.name == name)


@pytest.mark.slow
@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(("groups", "size"), [(300, 1), (100, 10)])
def test_the_interval_covers_the_true_score(model, name, groups, size):
    feature, random, covered = output(model, name), np.random.default_rng(0), []
    true = scores_of(feature, *draw(feature, random, 400_000, 1)[:2]).result()
    for _ in range(200):
        logits, truth, owners = draw(feature, random, groups, size)
        ends = scores_of(feature, logits, truth, owners if size > 1 else None).result()["overall_stats"][
            "confidence_intervals"
        ]
        covered.append([ends[metric][0] <= true[metric] <= ends[metric][1] for metric in METRICS[name]])
    shares = dict(zip(METRICS[name], np.mean(covered, axis=0), strict=True))
    assert all(0.9 <= share <= 0.98 for share in shares.values()), shares


@pytest.mark.parametrize("name", METRICS)
def test_intervals_dont_depend_on_how_the_rows_were_shared_out(model, name):
    feature = output(model, name)
    rows = draw(feature, np.random.default_rng(0), 50, 6)
    whole, first, second = (
        scores_of(feature, *(each[part] for each in rows))
        for part in (slice(None), slice(0, None, 2), slice(1, None, 2))
    )
    first.merge(copy.deepcopy(second))
    for metric in METRICS[name]:
        ends = [each.result()["overall_stats"]["confidence_intervals"][metric] for each in (whole, first)]
        assert ends[0] == pytest.approx(ends[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", METRICS)
def test_a_comparison_seldom_takes_noise_for_a_difference_and_finds_a_real_one(model, name):
    feature, random, verdicts = output(model, name), np.random.default_rng(1), []
    for _ in range(200):
        logits, truth, rows = draw(feature, random, 500, 1)
        first, equal, worse = (
            scores_of(feature, logits + random.normal(0, blur, logits.shape).astype(np.float32), truth, rows)
            for blur in (0.3, 0.3, 1.5)
        )
        verdicts.append([difference(first, each)["better"] for each in (equal, worse, first)])
    noise, real, same = zip(*verdicts, strict=True)
    assert 180 <= noise.count(None) < 200 and real.count("first") > 180 and set(same) == {None}
