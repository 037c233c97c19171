# Reads a pair as one pre-concatenated sequence.
name: cross
