# Multiple negatives ranking loss: rank each positive pair above pairs made from the rest of the batch.
mnrl:
  _target_: sloth.losses.mnrl.MultipleNegativesRanking
  weight: 1.0
  # How many in-batch negatives each pair gets, or all. null means 3 for cross, and all for sbert.
  negatives: null
  # The factor on the scores. null means 1 for cross, and 20 for sbert.
  scale: null
  # Train only on the positive pairs. With task_weight=0, MNRL is then the only loss.
  positives_only: false
