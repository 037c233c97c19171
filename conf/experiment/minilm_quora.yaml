# @package _global_
# A MiniLM cross-encoder on Quora, in one epoch.
defaults:
  - override /backbone: minilm
  - override /dataset: quora

head:
  pooling: cls
pairs:
  swap: true
optim:
  lr: 2e-4
trainer:
  max_epochs: 1
batch_size: 64
