_target_: sloth.lightning.STSDataModule
name: sts
weights: {sts: 1.0}
