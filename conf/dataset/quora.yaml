# Quora Question Pairs: whether two questions ask the same thing.
_target_: sloth.lightning.QuoraDataModule
name: quora
weights: {quora: 1.0}
