# @package _global_
# ModernBERT-large on SST-5, in one epoch.
defaults:
  - override /backbone: modernbert-base
  - override /dataset: sst

backbone:
  name: answerdotai/ModernBERT-large
  top_layers: 20                    # of 28
  frozen_dropout: true
optim:
  lr: 5e-5
  layer_decay: 0.95
trainer:
  max_epochs: 1
  limit_val_batches: 0.1            # the one evaluation chooses nothing; the final score uses every row
