# @package _global_
# bert_cfimdb with mean pooling, and nothing else changed.
defaults:
  - bert_cfimdb

head:
  pooling: mean
