"""Saved models and the folders of runs. A model is JSON, safetensors and ONNX, with no code and no rows."""
