"""What users hold: a config, its fitted features and its network."""
