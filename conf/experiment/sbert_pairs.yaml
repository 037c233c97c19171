# @package _global_
# Chin, Socana and Chiruvolu: paraphrase and similarity on one backbone, with SICK as extra data.
defaults:
  - sbert_sentiment
  - override /dataset: quora_sts
  - _self_

dataset:
  # They train on all of SICK, and scale its loss down.
  weigh_by: loss
  weights:
    sick_as_sts: 0.3
head:
  pooling: mean
metrics:                            # their table 3
  precision: {_target_: sloth.metrics.WithinTolerance, figure: precision, tasks: [sts]}
  recall: {_target_: sloth.metrics.WithinTolerance, figure: recall, tasks: [sts]}
  f1: {_target_: sloth.metrics.WithinTolerance, figure: f1, tasks: [sts]}
