"""Importing this registers the built-in learners. The network is not among them, since it has its own keys."""

from colonnade.learners import linear
from colonnade.learners.trees import learner

__all__ = ["learner", "linear"]
