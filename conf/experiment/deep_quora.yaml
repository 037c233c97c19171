# @package _global_
# minilm_quora with the twelve-layer MiniLM.
defaults:
  - minilm_quora
  - _self_

backbone:
  name: sentence-transformers/all-MiniLM-L12-v2
optim:
  lr: 1.5e-4
trainer:
  limit_val_batches: 0.1            # the one evaluation chooses nothing; the final score uses every pair
