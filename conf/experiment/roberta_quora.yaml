# @package _global_
# For a GPU and the papers' 283,010 pairs. Customary settings, not yet run.
defaults:
  - override /backbone: roberta-base
  - override /dataset: quora

head:
  pooling: cls
pairs:
  swap: true
  both_orders: true
optim:
  lr: 2e-5
trainer:
  max_epochs: 5
