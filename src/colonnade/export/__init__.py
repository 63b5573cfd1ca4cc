"""Export to ONNX, Core ML and torch.export."""
