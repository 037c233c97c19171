"""One module for each `sloth` command. They import late, so that `--help` comes at once."""
