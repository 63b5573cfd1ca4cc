"""The `colonnade` command. Its files import torch and Arrow inside their functions, to start quickly."""

from colonnade.cli.app import main

__all__ = ["main"]
