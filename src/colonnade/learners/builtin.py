"""Importing this registers the built-in learners. The network has keys of its own, and isn't one."""

from colonnade.learners import linear
from colonnade.learners.trees import learner

__all__ = ["learner", "linear"]
