"""Boosted trees: LightGBM trains them in a process of its own, and they are saved as an ONNX graph."""
