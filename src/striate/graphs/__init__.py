"""ONNX graphs: tracing, verification, composition and quantization. Only `tracing` imports torch."""
