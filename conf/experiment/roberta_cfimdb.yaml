# @package _global_
# bert_cfimdb with RoBERTa-base.
defaults:
  - bert_cfimdb
  - override /backbone: roberta-base
  - _self_

optim:
  lr: 2e-5
