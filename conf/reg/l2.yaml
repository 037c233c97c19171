# An L2 penalty on the weights.
l2:
  _target_: sloth.losses.l2.L2
  weight: 0.01
  # head, or all to include the backbone's linear layers.
  scope: head
