_target_: sloth.lightning.SSTDataModule
name: sst
weights: {sst: 1.0}
