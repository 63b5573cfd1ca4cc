"""`colonnade validate`."""

from colonnade.cli.flags import ConfigPath
from colonnade.cli.terminal import count, say


def validate(config: ConfigPath) -> None:
    """Check a config, without reading any data."""
    from colonnade.config.resolve import resolve
    from colonnade.features.windows import views

    resolved = resolve(config)
    views(resolved)  # Checks them.
    inputs, outputs = len(resolved.input_features), len(resolved.output_features)
    say(f"{config} is valid: {count(inputs, 'input')} and {count(outputs, 'output')}.")
