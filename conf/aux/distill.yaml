# Knowledge distillation: match the outputs of one or more teacher models.
distill:
  _target_: sloth.losses.distill.Distill
  weight: 1.0
  # A run or model folder, or a list of them.
  teacher: null
  temperature: 1.0
  # How many extra pairs to make from the training texts, for the teacher to label.
  mined_pairs: 0
