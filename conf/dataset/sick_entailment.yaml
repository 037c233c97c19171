# SICK's entailment labels for sentence pairs.
_target_: sloth.lightning.SICKDataModule
name: sick_entailment
weights: {sick_entailment: 1.0}
