_target_: sloth.lightning.SICKDataModule
name: sick
weights: {sick: 1.0}
