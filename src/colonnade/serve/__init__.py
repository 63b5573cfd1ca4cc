"""A model over HTTP, for `colonnade serve`. It needs the `serve` extra."""

from importlib.util import find_spec

from colonnade.errors import missing_extra

if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart", "prometheus_client"))):
    raise missing_extra("serve", "The server")
