# The second half of SMART: a Bregman proximal term that keeps the outputs near those of recent weights.
bregman:
  _target_: sloth.losses.bregman.Bregman
  # The paper's μ.
  weight: 0.1
  # The decay of the teacher's moving average, during the first tenth of the updates.
  early_beta: 0.99
  # The decay after that.
  beta: 0.999
  # Give the model the adversarial input, as Miao and Hou write it.
  perturbed: false
