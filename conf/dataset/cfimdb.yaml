name: cfimdb
weights: {cfimdb: 1.0}
