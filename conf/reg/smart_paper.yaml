# SMART with the published constants. At this radius the adversarial term is mostly dropout consistency.
defaults:
  - siar
  - bregman
  - _self_

siar:
  weight: 1.0
  epsilon: 1e-5
  sigma: 1e-5
  eta: 1e-3
  same_dropout: false
bregman:
  weight: 1.0
