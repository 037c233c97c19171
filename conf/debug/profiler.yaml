# @package _global_
# One epoch with Lightning's profiler, which reports where the time went.
defaults:
  - default
  - _self_

trainer:
  profiler: simple
  detect_anomaly: false   # It would slow the backward pass down.
