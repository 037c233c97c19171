"""Prediction without torch: on NumPy, tokenizers and ONNX Runtime.

`predictor.Predictor` is the whole model, and the place to start reading. This package imports nothing else of
sloth's, and imports its own modules relatively, so that an export can carry a copy of it.
"""
