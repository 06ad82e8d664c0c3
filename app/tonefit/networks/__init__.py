"""Build ONNX graphs from published weights, and run them on ONNX Runtime."""
