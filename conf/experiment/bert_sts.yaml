# @package _global_
# Plain BERT-base on STS, in three epochs.
defaults:
  - override /backbone: bert-base
  - override /dataset: sts

head:
  pooling: cls
optim:
  lr: 4e-5
trainer:
  max_epochs: 3
