# A siamese encoder, which reads each text alone and then compares the two vectors.
_target_: sloth.lightning.SbertModule
name: sbert
