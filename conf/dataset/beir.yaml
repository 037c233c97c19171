# Your own search data, in a folder with BEIR's layout.
_target_: sloth.lightning.SlothDataModule
name: beir
# A folder with corpus.jsonl, queries.jsonl and qrels/.
path: null
# The name of a file in qrels/, without .tsv.
train: train
# The same, for validation. null means qrels/dev.tsv, or else queries held out of train.
dev: null
# The fraction of the queries to hold out. null means 0.1.
dev_fraction: null
split_seed: 0
