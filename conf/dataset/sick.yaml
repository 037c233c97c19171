name: sick
weights: {sick: 1.0}
