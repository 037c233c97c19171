"""What a run will do. Every automatic choice is made here, once, after the data is read."""
