# @package _global_
# Miao and Hou, table 3: their best for STS.
defaults:
  - sloth_base
  - override /reg: smart_vanilla
  - _self_

head:
  dropout: 0.4
