"""Policies and rewards as ONNX files."""
