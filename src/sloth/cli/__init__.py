"""The `sloth` command: one module for each subcommand."""
