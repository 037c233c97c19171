# @package _global_
# minilm_quora with twelve layers instead of six.
defaults:
  - minilm_quora

backbone:
  name: sentence-transformers/all-MiniLM-L12-v2
optim:
  lr: 1.2e-4
