# @package _global_
# RoBERTa-large on SST-5.
defaults:
  - override /backbone: roberta-large
  - override /dataset: sst

head:
  pooling: cls
optim:
  lr: 3e-5
  layer_decay: 0.95
trainer:
  max_epochs: 2
  val_check_interval: 0.5
