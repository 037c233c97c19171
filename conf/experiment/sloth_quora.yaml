# @package _global_
# Miao and Hou, table 3: their best for Quora.
defaults:
  - sloth_base
  - override /dataset: quora
  - override /head: mlp
  - override /reg: smart_vanilla
  - override /aux: mnrl
  - _self_

aux:
  mnrl:
    negatives: all
batch_size: 16
