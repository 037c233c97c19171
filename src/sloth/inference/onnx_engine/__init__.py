"""Prediction on a CPU through ONNX Runtime, which has fused operators, int8, and no Python between layers."""
