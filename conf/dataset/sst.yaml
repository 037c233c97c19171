_target_: sloth.lightning.SlothDataModule
name: sst
weights: {sst: 1.0}
