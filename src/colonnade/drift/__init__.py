"""Comparing a new table with the profile of the rows that a model trained on."""
