"""Writing a model as one ONNX file, after verifying it against the saved model."""
