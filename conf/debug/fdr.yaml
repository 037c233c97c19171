# @package _global_
# Lightning's fast dev run: one training batch and one validation batch.
defaults:
  - default
  - _self_

trainer:
  fast_dev_run: true
