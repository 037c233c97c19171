_target_: sloth.lightning.SlothDataModule
name: quora
weights: {quora: 1.0}
