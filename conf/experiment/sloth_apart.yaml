# @package _global_
# Miao and Hou, figure 1b: the two texts encoded apart, and joined in the head.
defaults:
  - sloth_base
  - override /model: sbert
  - _self_

head:
  pair: concat
