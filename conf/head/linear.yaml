# A single linear layer.
layers: 0
dropout: 0.1
layernorm: false
