"""The ONNX format. Reading a file needs neither torch nor the libraries that write one."""
