"""Logistic regression, on Spark DataFrames and on pandas frames."""
