_target_: sloth.lightning.SlothDataModule
name: quora_sts
weights: {quora: 1.0, sts: 1.0}
