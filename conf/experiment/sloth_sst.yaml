# @package _global_
# Miao and Hou, table 3: their best for SST.
defaults:
  - sloth_base
  - override /dataset: sst
  - override /reg: smart_vanilla
  - _self_

head:
  dropout: 0.4
