# @package _global_
# bert_sts_short with SMART, and nothing else changed.
defaults:
  - bert_sts_short
  - override /reg: smart
