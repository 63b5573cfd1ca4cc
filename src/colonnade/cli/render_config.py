"""`colonnade render_config`."""

from colonnade.cli.flags import ConfigPath, Output
from colonnade.cli.outputs import deliver


def render_config(config: ConfigPath, output: Output = None) -> None:
    """Print a config with every default filled in."""
    from colonnade.config.files import to_yaml
    from colonnade.config.resolve import resolve

    deliver(to_yaml(resolve(config).to_dict()), output, [config])
