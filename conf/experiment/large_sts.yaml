# @package _global_
# RoBERTa-large on STS, from the checkpoint that its authors tuned on MNLI.
defaults:
  - roberta_sts
  - _self_

backbone:
  name: FacebookAI/roberta-large-mnli
  whole: false                      # without its entailment classifier
optim:
  lr: 3e-5
  layer_decay: 0.95
trainer:
  max_epochs: 3
