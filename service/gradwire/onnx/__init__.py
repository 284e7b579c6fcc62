"""ONNX models as programs. It needs the extra `onnx`, and no server imports it."""
