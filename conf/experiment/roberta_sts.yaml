# @package _global_
# RoBERTa-base on STS, trained and scored on both orders of each pair.
defaults:
  - override /backbone: roberta-base
  - override /dataset: sts

head:
  pooling: cls
pairs:
  swap: true
  both_orders: true
optim:
  lr: 4e-5
trainer:
  max_epochs: 4
