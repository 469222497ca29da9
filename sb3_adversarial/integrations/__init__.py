"""Other tools: ONNX, and engines that run many jobs."""
