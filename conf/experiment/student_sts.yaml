# @package _global_
# The STS ensemble distilled into one twelve-layer MiniLM. Train roberta_sts and siamese_sts first.
defaults:
  - untaught_sts
  - override /aux: distill
  - _self_

aux:
  distill:
    teacher: [runs/roberta-sts, runs/roberta-sts, runs/siamese-sts]
    mined_pairs: 12000
