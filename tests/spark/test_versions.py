"""A Spark that is too old is refused in Colonnade's words."""

import pytest
from pyspark.sql.connect.session import SparkSession

from colonnade.errors import ConfigError
from colonnade.spark import Estimator, LogisticRegression, LogisticRegressionModel, versions


@pytest.mark.parametrize(
    ("release", "message"), [((3, 5), r"Connect.* 4\.0 or later"), ((3, 4), r"3\.5 or later")]
)
def test_an_old_connect_client_is_refused_before_it_calls_its_server(monkeypatch, release, message):
    from pyspark.sql.connect.dataframe import DataFrame

    monkeypatch.setattr(versions, "RELEASE", release)
    # With no client behind them, any call to a server would fail in another way.
    session, frame = object.__new__(SparkSession), object.__new__(DataFrame)
    session.__dict__["_client"], frame.__dict__["_session"] = None, session
    own = {
        "input_features": [{"name": "x", "type": "number"}],
        "output_features": [{"name": "y", "type": "number"}],
    }
    for call in (
        lambda: Estimator(config=own).fit(frame),
        lambda: LogisticRegression().fit(frame),
        lambda: LogisticRegression().write().session(session).save("unused"),
        lambda: LogisticRegressionModel.read().session(session).load("unused"),
    ):
        with pytest.raises(ConfigError, match=message):
            call()
