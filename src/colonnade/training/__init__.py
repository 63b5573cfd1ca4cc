"""From a config and tables to a fitted model. This needs torch."""
