"""Accumulators: column statistics and metrics that can be updated, merged and saved."""
