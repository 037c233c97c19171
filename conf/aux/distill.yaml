distill:
  _target_: sloth.losses.distill.Distill
  weight: 1.0
  teacher: null         # a run or model folder, or a list of them
  temperature: 1.0
  mined_pairs: 0        # extra pairs of train texts, labelled by the teacher
