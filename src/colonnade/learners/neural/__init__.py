"""The network that a config declares: its parts, how they are wired, and how it predicts."""
