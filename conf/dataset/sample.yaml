# A small, model-labelled demonstration that ships with sloth. Not a benchmark.
_target_: sloth.lightning.SlothDataModule
name: sample
weights: {sentiment: 1.0, paraphrase: 1.0, similarity: 1.0}
