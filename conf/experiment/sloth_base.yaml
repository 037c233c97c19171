# @package _global_
# Miao and Hou's settings, with no extension: their pre-concatenated baseline. Choose the data set beside it.
defaults:
  - override /backbone: bert-base
  - override /dataset: sts

head:
  pooling: pooler
optim:
  lr: 1e-5
  head_lr: ${optim.lr}
  weight_decay: 0.0
trainer:
  max_epochs: 20
batch_size: 64                      # they use 16 for Quora
