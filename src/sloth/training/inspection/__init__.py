"""`sloth inspect`: how a file is read, what a run on it would do, and what is wrong with it."""
