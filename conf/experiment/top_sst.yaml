# @package _global_
# large_sst with only the upper half of the backbone in training.
defaults:
  - large_sst
  - _self_

backbone:
  top_layers: 12                    # of 24
  frozen_dropout: true
optim:
  lr: 5e-5
trainer:
  val_check_interval: 1.0
