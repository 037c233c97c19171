"""From tables to data sets: which columns hold what, and the data sets that have a name."""
