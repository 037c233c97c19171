"""Every automatic choice of a run, made once, after the data is read."""
