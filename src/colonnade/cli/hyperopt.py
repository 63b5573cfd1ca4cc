"""`colonnade hyperopt`."""


def hyperopt() -> None:
    """Search for a better config."""
