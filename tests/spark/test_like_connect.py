"""With the Params of `pyspark.ml.connect`, LogisticRegression gives its probabilities.

The figures are those of pyspark 4.3.0 in a `local[2]` session, for every 50th row of the table that it was
fitted on.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris

from colonnade.spark import LogisticRegression

PORTED = {"maxIter": 200, "learningRate": 0.001}
CANCER = [[0.98421, 0.01579], [0.39591, 0.60409], [0.95073, 0.04927], [0.2181, 0.7819]]
IRIS = [[0.9452, 0.05292, 0.00188], [0.06511, 0.63383, 0.30106], [0.00125, 0.19422, 0.80454]]
IRIS_WITH_SEED_1 = [[0.94155, 0.05665, 0.00181], [0.06494, 0.6248, 0.31025], [0.00117, 0.21746, 0.78137]]
IRIS_ON_2_WORKERS = [[0.86849, 0.09426, 0.03725], [0.10827, 0.41147, 0.48026], [0.0089, 0.32366, 0.66744]]


def cancer():
    x, y = load_breast_cancer(return_X_y=True)
    return pd.DataFrame({"features": np.log1p(x[::3]).tolist(), "label": y[::3]})


def iris():
    x, y = load_iris(return_X_y=True)
    return pd.DataFrame({"features": x.tolist(), "label": y})


def chances(model, rows):
    return np.stack(model.transform(rows[::50])["probability"])


@pytest.mark.parametrize(
    ("table", "more", "expected"),
    [(cancer, {}, CANCER), (iris, {}, IRIS), (iris, {"seed": 1}, IRIS_WITH_SEED_1)],
    ids=["binary", "multinomial", "another seed"],
)
def test_ported_params_give_its_probabilities(table, more, expected):
    model = LogisticRegression(**PORTED, **more).fit(table())
    np.testing.assert_allclose(chances(model, table()), expected, atol=2e-5)


def test_two_workers_get_the_rows_that_its_workers_do(classic):
    rows = iris()
    frame = classic.createDataFrame(list(rows.itertuples(False, None)), "features array<double>, label long")
    estimator = LogisticRegression(
        numTrainWorkers=2, batchSize=16, momentum=0.5, maxIter=30, learningRate=0.01
    )
    np.testing.assert_allclose(chances(estimator.fit(frame), rows), IRIS_ON_2_WORKERS, atol=2e-5)


def test_only_standardization_set_outright_makes_the_features_units_not_matter():
    rows = iris()
    tenths = rows.assign(features=[np.divide(each, 10) for each in rows["features"]])
    gaps = {}
    for standardization in (None, True):
        estimator = LogisticRegression(maxIter=10, learningRate=0.01, standardization=standardization)
        first, second = (chances(estimator.fit(each), each) for each in (rows, tenths))
        gaps[standardization] = np.abs(first - second).max()
    assert gaps[True] < 1e-9 and gaps[None] > 0.1
