"""The `hyperopt` section of a config."""
