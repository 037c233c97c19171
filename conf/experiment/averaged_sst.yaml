# @package _global_
# roberta_sst with layer-wise decay and a moving average of the weights.
defaults:
  - roberta_sst
  - _self_

optim:
  lr: 5e-5
  layer_decay: 0.9
callbacks:
  ema:
    _target_: pytorch_lightning.callbacks.EMAWeightAveraging
    decay: 0.99
