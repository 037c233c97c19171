# @package _global_
# bert_sts with SMART, and nothing else changed.
defaults:
  - bert_sts
  - override /reg: smart
