# @package _global_
# A siamese MiniLM on STS.
defaults:
  - override /model: sbert
  - override /backbone: minilm
  - override /dataset: sts

backbone:
  whole: false
optim:
  lr: 6e-5
trainer:
  max_epochs: 3
