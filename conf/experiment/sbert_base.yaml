# @package _global_
# The settings that all of Chin, Socana and Chiruvolu's runs share, as their baseline: a frozen
# backbone, the three tasks, and linear heads on the two texts encoded apart.
defaults:
  - override /model: sbert
  - override /backbone: bert-base
  - override /dataset: multitask

backbone:
  freeze: true
head:
  pooling: pooler
  pair: concat
  dropout: 0.3
optim:
  lr: 1e-3
  head_lr: ${optim.lr}
  weight_decay: 0.0
  warmup: 0.0
  schedule: constant
  halve_after: 5
  stop_after: 8
trainer:
  max_epochs: 10
batch_size: 16
