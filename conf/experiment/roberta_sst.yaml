# @package _global_
# RoBERTa-base on SST-5.
defaults:
  - override /backbone: roberta-base
  - override /dataset: sst

head:
  pooling: cls
optim:
  lr: 3e-5
trainer:
  max_epochs: 3
  val_check_interval: 0.5
