"""Lightning modules and everything else around the training step."""
