# @package _global_
# A siamese MiniLM on Quora, in one epoch. The cosine starts from what MiniLM knows already.
defaults:
  - override /model: sbert
  - override /backbone: minilm
  - override /dataset: quora

backbone:
  whole: false
head:
  pair: cosine
optim:
  lr: 1e-4
trainer:
  max_epochs: 1
batch_size: 64
