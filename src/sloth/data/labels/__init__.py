"""What the values in a label column mean: classes or scores, in the user's own form."""
