mnrl:
  _target_: sloth.losses.mnrl.MultipleNegativesRanking
  weight: 1.0
  negatives: null       # a number, or all; null: 3 for cross, all for sbert
  scale: null           # null: 1 for cross, 20 for sbert
  positives_only: false # drop the other rows; with task_weight=0 this is MNRL alone
