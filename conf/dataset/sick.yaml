# SICK's relatedness scores for sentence pairs.
_target_: sloth.lightning.SICKDataModule
name: sick
weights: {sick: 1.0}
