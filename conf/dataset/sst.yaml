name: sst
weights: {sst: 1.0}
