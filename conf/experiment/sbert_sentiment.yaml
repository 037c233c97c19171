# @package _global_
# Chin, Socana and Chiruvolu: sentiment on a backbone of its own, with two dense layers.
defaults:
  - sbert_base
  - override /dataset: sst
  - override /reg: noise_l2
  - _self_

backbone:
  freeze: false
head:
  layers: 1
  width: 256
  pair: auto
optim:
  lr: 1e-5                          # their 1e-3 suits only a frozen backbone
