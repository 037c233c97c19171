"""Using saved models: `model` is the public API, and `loading` is what the commands and the server use.

Nothing here imports Lightning, Hydra or W&B. Predicting and serving import torch only if the model needs it.
"""
