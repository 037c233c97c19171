# The first half of SMART: smoothness-inducing adversarial regularisation.
siar:
  _target_: sloth.losses.adversarial.Adversarial
  weight: 1.0
  # The radius of the perturbation. The initial noise (sigma) and the step size (eta) follow it.
  epsilon: 0.1
  sigma: ${.epsilon}
  eta: ${.epsilon}
  steps: 1
  # Use the same dropout masks in both passes. false adds R-Drop's dropout consistency.
  same_dropout: true
