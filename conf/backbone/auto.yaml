# Chooses a backbone for your own data, from its language and the budget. For other data it is minilm.
name: auto
