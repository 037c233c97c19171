# @package _global_
# The STS ensemble distilled into one twelve-layer MiniLM. Train roberta_sts and siamese_sts first.
defaults:
  - override /dataset: sts
  - override /aux: distill

backbone:
  name: sentence-transformers/all-MiniLM-L12-v2
aux:
  distill:
    teacher: [runs/roberta-sts, runs/roberta-sts, runs/siamese-sts]
    mined_pairs: 12000
pairs:
  swap: true
optim:
  lr: 1.2e-4
trainer:
  max_epochs: 3
