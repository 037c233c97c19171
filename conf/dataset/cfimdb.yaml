_target_: sloth.lightning.CFIMDBDataModule
name: cfimdb
weights: {cfimdb: 1.0}
