"""For the tests of your own components."""

from colonnade.registry import temporary_registrations
from colonnade.testing.check import check_component

__all__ = ["check_component", "temporary_registrations"]
