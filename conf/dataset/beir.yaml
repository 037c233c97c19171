_target_: sloth.lightning.SlothDataModule
name: beir
path: null          # a folder with corpus.jsonl, queries.jsonl and qrels/
train: train        # train and dev name files of qrels/
dev: null           # null: qrels/dev.tsv, or else queries held out of train
dev_fraction: null  # null: 0.1
split_seed: 0
