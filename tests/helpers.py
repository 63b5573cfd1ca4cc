"""Small seeded tables with a known rule, and the configs that fit them."""

from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

import colonnade

INPUTS = {"age": "number", "income": "number", "job": "category", "owner": "binary", "since": "date"}
OUTPUTS = {"churn": "binary", "spend": "number", "tier": "category"}
LINEAR = {"type": "concat"}
LEARNERS = {}  # While a test runs on a blend, this has the key that makes every config one.
SMALL = {"num_members": 2, "output_size": 16, "num_fc_layers": 2}


def customers(rows=200, seed=0):
    random = np.random.default_rng(seed)
    age, income = random.integers(18, 80, rows), random.lognormal(10, 0.5, rows).round(2)
    job, owner = random.integers(4, size=rows), random.integers(2, size=rows)
    score = (age - 49) / 18 + (job - 1.5) + owner - 0.5
    return {
        "id": [f"{row:05}" for row in range(rows)],
        "age": age.tolist(),
        "income": income.tolist(),
        "job": [["clerk", "nurse", "pilot", "smith"][each] for each in job],
        "owner": [["no", "yes"][each] for each in owner],
        "since": (np.datetime64("2020-01-01") + random.integers(1000, size=rows)).astype(str).tolist(),
        "churn": ["Yes" if each > 0 else "No" for each in score + random.normal(0, 0.3, rows)],
        "spend": (100 + 20 * score + random.normal(0, 3, rows)).round(2).tolist(),
        "tier": [["low", "mid", "top"][each] for each in np.digitize(score, [-0.7, 0.7])],
    }


def features(given):
    """From `{name: type}`, or `{name: {key: value}}`."""
    return [{"name": name, **({"type": own} if isinstance(own, str) else own)} for name, own in given.items()]


def config(inputs=INPUTS, outputs=OUTPUTS, combiner=SMALL, preprocessing=None, **trainer):
    return {
        "input_features": features(inputs),
        "output_features": features(outputs),
        "combiner": combiner,
        "preprocessing": preprocessing,
        "trainer": {"epochs": 2} | trainer,
    } | LEARNERS


@contextmanager
def every_learner_kept():
    """Give each learner of a blend a fixed weight, so that a test reaches all of them."""

    def weights(self, output, rows):
        count = len(self.candidates[output.name])
        return np.array([0.2, 0.4, 0.4]) if count == 3 else np.full(count, 1 / count)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("colonnade.training.blending.Blending._weights", weights)
        yield


@contextmanager
def as_blend():
    """Make each config of `config` a blend of all three learners."""
    LEARNERS["learners"] = ["network", {"type": "trees", "max_rounds": 30}, "linear"]
    try:
        with every_learner_kept():
            yield
    finally:
        LEARNERS.clear()


def untrained(*arguments, **settings):
    return colonnade.Model(config(*arguments, **settings), device="cpu", threads=1, progress=False)


def trained(data, *arguments, run=None, **settings):
    model = untrained(*arguments, **settings)
    model.statistics = model.train(data, **run or {})
    return model


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def column(table, name):
    return np.array(table[name].to_pylist())


def assert_same(first, second):
    """Promise's "same": labels equal, probabilities within 1e-5, numbers within 1e-5 of their spread."""
    assert first.schema == second.schema and len(first) == len(second)
    for field in first.schema:
        if pa.types.is_list(field.type) and not pa.types.is_floating(field.type.value_type):
            assert first[field.name].to_pylist() == second[field.name].to_pylist(), field.name
            continue
        one, other = column(first, field.name), column(second, field.name)
        if field.type == pa.float64():
            np.testing.assert_allclose(one, other, rtol=0, atol=3e-4, err_msg=field.name)
        elif one.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=0, atol=1e-5, err_msg=field.name)
        else:
            assert one.tolist() == other.tolist(), field.name


def same_weights(first, second, atol=0.0):
    one, other = first.collect_weights(), second.collect_weights()
    return one.keys() == other.keys() and all(
        one[name].shape == other[name].shape and np.allclose(one[name], other[name], rtol=0, atol=atol)
        for name in one
    )


def assert_close(first, second, path=""):
    """Of statistics: equal in shape, and in numbers but for rounding."""
    if isinstance(first, dict):
        assert first.keys() == second.keys(), path
        for key in first:
            assert_close(first[key], second[key], f"{path}/{key}")
    elif isinstance(first, list):
        assert len(first) == len(second), path
        for one, other in zip(first, second, strict=True):
            assert_close(one, other, path)
    elif isinstance(first, float):
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-5, err_msg=path)
    else:
        assert first == second, path


def without_torch(folder):
    """The variables of an environment in which torch and onnx can't be imported."""
    folder.mkdir()
    for name in ("torch", "onnx", "lightgbm", "threadpoolctl"):
        (folder / f"{name}.py").write_text(
            f"raise ModuleNotFoundError('No module named {name}', name='{name}')"
        )
    return {"PYTHONPATH": str(folder)}
