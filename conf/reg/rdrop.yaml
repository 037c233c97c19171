# R-Drop: keep the outputs of two passes with different dropout masks the same.
rdrop:
  _target_: sloth.losses.rdrop.RDrop
  weight: 1.0
