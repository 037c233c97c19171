rdrop:
  _target_: sloth.losses.rdrop.RDrop
  weight: 1.0
