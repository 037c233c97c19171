_target_: sloth.lightning.QuoraDataModule
name: quora
weights: {quora: 1.0}
