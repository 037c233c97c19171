# SMART's adversarial half. Sigma and eta follow the radius, so that one key moves all three.
siar:
  _target_: sloth.losses.adversarial.Adversarial
  weight: 1.0
  epsilon: 0.1
  sigma: ${.epsilon}
  eta: ${.epsilon}
  steps: 1
  same_dropout: true    # false adds R-Drop's dropout consistency
