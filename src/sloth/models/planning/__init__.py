"""Planning a run: every automatic choice is made here, once, after the data has been read."""
