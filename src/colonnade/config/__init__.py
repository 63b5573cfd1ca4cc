"""Reading, checking and resolving configs."""
