"""Bringing the contents of an older format up to today's, in memory. The folder stays as it is."""

from collections.abc import Callable

from colonnade.features.base import FORMAT_VERSION
from colonnade.storage.folder import CONFIG, PROFILE, REQUESTED, Contents


def _from_format_1(contents: Contents) -> None:
    """Format 1 kept only the settled config, and no profile. Its graph is built from its weights on loading.

    Its features need no change: each tells from its own state which rules it was fitted by.
    """
    contents.documents |= {REQUESTED: contents.documents[CONFIG], PROFILE: None}


STEPS: dict[int, Callable[[Contents], None]] = {1: _from_format_1}


def migrate(contents: Contents) -> None:
    """Apply each step from the contents' own format version to the current one."""
    for version in range(contents.manifest["format_version"], FORMAT_VERSION):
        STEPS[version](contents)
