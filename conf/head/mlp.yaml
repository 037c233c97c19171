# Two hidden layers with layer normalisation, before the output layer.
layers: 2
dropout: 0.1
layernorm: true
