_target_: sloth.lightning.SlothDataModule
name: sts
weights: {sts: 1.0}
