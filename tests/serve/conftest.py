"""Real servers on loopback, in this process."""

import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from colonnade.predict.predictor import Compute
from colonnade.serve.app import create_app
from colonnade.serve.guards import Capacity
from colonnade.serve.listening import bind, url_of


@pytest.fixture
def serve():
    """Starts a server for a model, and gives a client of it."""
    with ExitStack() as stack:

        def start(model, max_body=2**25, max_queue=1024, key=None):
            pipeline = model.fitted.pipeline(Compute("cpu", 1))
            app, socket = create_app(pipeline, Capacity(max_body, max_queue), key), bind("127.0.0.1", 0)
            client = httpx.Client(base_url=url_of(socket), trust_env=False, timeout=60)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
            thread = threading.Thread(target=server.run, args=([socket],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(client)

        yield start
