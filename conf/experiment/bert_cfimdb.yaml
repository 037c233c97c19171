# @package _global_
# Plain BERT-base on CFIMDB's long reviews, in one epoch.
defaults:
  - override /backbone: bert-base
  - override /dataset: cfimdb

head:
  pooling: cls
optim:
  lr: 3e-5
trainer:
  max_epochs: 1
batch_size: 8
