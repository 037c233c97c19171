# A cross-encoder, which reads a pair as one pre-concatenated sequence.
_target_: sloth.lightning.CrossEncoderModule
name: cross
