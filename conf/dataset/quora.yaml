name: quora
weights: {quora: 1.0}
