"""One module for each `sloth` command. They import heavy libraries late, so that `--help` comes at once."""
