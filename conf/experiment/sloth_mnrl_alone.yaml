# @package _global_
# Miao and Hou, section 5.4: MNRL alone, over the whole grid of positive pairs.
defaults:
  - sloth_base
  - override /dataset: quora
  - override /aux: mnrl
  - _self_

task_weight: 0.0
aux:
  mnrl:
    negatives: all
    positives_only: true
batch_size: 16
