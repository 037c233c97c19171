l2:
  _target_: sloth.losses.l2.L2
  weight: 0.01
  scope: head           # or all: the linear layers of the backbone too
