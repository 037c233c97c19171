# @package _global_
# Plain BERT-base on SST-5, which overfits after two epochs.
defaults:
  - override /backbone: bert-base
  - override /dataset: sst

head:
  pooling: cls
optim:
  lr: 4e-5
trainer:
  max_epochs: 2
  val_check_interval: 0.5
