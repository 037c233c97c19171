name: sts
weights: {sts: 1.0}
