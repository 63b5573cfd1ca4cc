"""Training and inference for any Task. Nothing here knows of columns or configs."""
