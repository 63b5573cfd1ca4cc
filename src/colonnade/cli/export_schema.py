"""`colonnade export_schema`."""

from colonnade.cli.flags import Output
from colonnade.cli.outputs import deliver
from colonnade.cli.terminal import to_json


def export_schema(output: Output = None) -> None:
    """Print the config's JSON Schema, for editors."""
    from colonnade.config.schema import config_schema

    deliver(to_json(config_schema()), output)
