"""One module for each `sloth` command. Whatever loads NumPy or more is imported late, for `--help`'s sake."""
