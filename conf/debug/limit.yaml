# @package _global_
# Three epochs on at most 100 rows of each split.
defaults:
  - default
  - _self_

dataset:
  limit: 100

trainer:
  max_epochs: 3
