# @package _global_
# Twenty epochs on the same three batches, whose loss should fall close to zero.
defaults:
  - default
  - _self_

trainer:
  max_epochs: 20
  overfit_batches: 3
