"""`colonnade serve`."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from colonnade.cli.flags import DeviceFlags, ModelPath, Threshold, option, thresholds
from colonnade.cli.terminal import say
from colonnade.errors import ConfigError

logger = logging.getLogger("colonnade")

KEY_VARIABLE = "COLONNADE_API_KEY"


def serve(
    *,
    model_path: ModelPath,
    port: Annotated[int, option("port", "N", "0 takes a free one.", min=0, max=65535)] = 8000,
    host: Annotated[str, option("host", "ADDRESS", "The address to listen on.")] = "127.0.0.1",
    api_key: Annotated[
        str | None, option("api_key", "KEY", f"Requests must give it. Safer in {KEY_VARIABLE}.")
    ] = None,
    max_body_mb: Annotated[float, option("max_body_mb", "MB", "The largest request.", min=0.001)] = 32,
    max_queue: Annotated[int, option("max_queue", "N", "Requests that may wait at once.", min=1)] = 1024,
    interval: Annotated[
        float | None, option("interval", "SHARE", "Also give bounds that hold this share of numbers, as 0.9.")
    ] = None,
    threshold: Threshold = None,
    compute: DeviceFlags,
) -> None:
    """Answer predictions over HTTP."""
    api_key = os.environ.get(KEY_VARIABLE) if api_key is None else api_key
    if api_key is not None and (not api_key or api_key != api_key.strip()):
        raise ConfigError(
            f"The API key is empty, or padded with spaces. Set --api_key or {KEY_VARIABLE} to another."
        )
    from colonnade.predict.fitted import PredictOptions
    from colonnade.predict.predictor import Compute
    from colonnade.serve import listening
    from colonnade.serve.app import create_app
    from colonnade.serve.guards import Capacity
    from colonnade.storage.folder import is_forecaster
    from colonnade.storage.load import load
    from colonnade.tables.limits import MB

    capacity = Capacity(int(max_body_mb * MB), max_queue)
    session: AbstractContextManager[Any] = nullcontext()
    if is_forecaster(model_path):
        from colonnade.forecasting.saved import load_forecaster
        from colonnade.serve.forecasts import create_forecast_app

        if threshold:
            raise ConfigError("threshold: a forecaster has no binary output. Leave the threshold out.")
        build = partial(create_forecast_app, load_forecaster(model_path), interval)
    else:
        model = load(model_path).with_threshold(thresholds(threshold))
        pipeline = model.pipeline(Compute(**asdict(compute)), None, PredictOptions(interval=interval))
        build, session = partial(create_app, pipeline), pipeline.predictor.session()
    with session, listening.bind(host, port) as socket:
        if api_key is None and listening.is_public(socket.getsockname()[0]):
            logger.warning(
                f"Anyone who can reach {host} can use the model. Set {KEY_VARIABLE} to require a key."
            )
        app, url = build(capacity, api_key), listening.url_of(socket)
        listening.run(
            app, socket, lambda: say(f"Serving {model_path} at {url}\nIts routes are shown at {url}/docs")
        )
