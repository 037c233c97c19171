"""Saving and loading models: sloth's own model folders, and Hugging Face checkpoints.

`hub` finds a checkpoint and `pretrained` describes it, both without torch. `checkpoint_encoder` loads its
weights. `spec` and `saved` describe and load a model that sloth saved. `opening` opens either kind for
prediction, and `starting` builds the encoder that a run trains.
"""
