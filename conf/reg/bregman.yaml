# SMART's proximal half.
bregman:
  _target_: sloth.losses.bregman.Bregman
  weight: 0.1           # μ
  early_beta: 0.99      # for the first tenth of the updates
  beta: 0.999
  perturbed: false      # true gives the model the adversarial input, as Miao and Hou write it
