_target_: sloth.lightning.SICKDataModule
name: sick_entailment
weights: {sick_entailment: 1.0}
