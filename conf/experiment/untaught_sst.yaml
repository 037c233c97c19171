# @package _global_
# MiniLM on SST-5: the control for student_sst.
defaults:
  - override /backbone: minilm
  - override /dataset: sst

trainer:
  max_epochs: 2
  val_check_interval: 0.5
