"""Continuing series past their last rows."""
