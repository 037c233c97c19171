# @package _global_
# RoBERTa-base distilled into MiniLM. Train averaged_sst and run experiments/review_sentences.py first.
defaults:
  - untaught_sst
  - override /aux: distill
  - _self_

dataset:
  unlabelled: runs/review-sentences.csv
aux:
  distill:
    teacher: [runs/averaged-sst]
