_target_: sloth.lightning.SlothDataModule
name: cfimdb
weights: {cfimdb: 1.0}
