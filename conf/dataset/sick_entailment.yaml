_target_: sloth.lightning.SlothDataModule
name: sick_entailment
weights: {sick_entailment: 1.0}
