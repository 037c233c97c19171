layers: 2
dropout: 0.1
layernorm: true
