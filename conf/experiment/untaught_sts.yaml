# @package _global_
# A twelve-layer MiniLM on STS: the control for student_sts.
defaults:
  - override /dataset: sts

backbone:
  name: sentence-transformers/all-MiniLM-L12-v2
pairs:
  swap: true
optim:
  lr: 1.2e-4
trainer:
  max_epochs: 3
