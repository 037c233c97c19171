_target_: sloth.lightning.SlothDataModule
name: sick
weights: {sick: 1.0}
