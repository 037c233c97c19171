# For your own data, by its language and the budget. Otherwise minilm.
name: auto
