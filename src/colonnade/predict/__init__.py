"""From a table to its predictions. Nothing here needs torch, unless the model does."""
