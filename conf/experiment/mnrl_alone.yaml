# @package _global_
# MNRL as the only loss, on the positive pairs. With model=sbert, add head.pair=cosine.
defaults:
  - override /dataset: quora
  - override /aux: mnrl

task_weight: 0.0
aux:
  mnrl:
    positives_only: true
