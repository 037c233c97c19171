name: sick_entailment
weights: {sick_entailment: 1.0}
