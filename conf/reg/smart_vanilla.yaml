# SMART as Miao and Hou write it (their equations 7 and 8), with the published constants. The Bregman term
# compares the model on the perturbed input with the previous iterate, and not with a moving average.
defaults:
  - smart_paper
  - _self_

bregman:
  early_beta: 0.0
  beta: 0.0
  perturbed: true
