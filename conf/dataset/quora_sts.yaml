# Quora and STS together, with one backbone and a head for each.
_target_: sloth.lightning.SlothDataModule
name: quora_sts
weights: {quora: 1.0, sts: 1.0}
