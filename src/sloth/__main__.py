"""The entry point of `python -m sloth`."""

from sloth.cli.app import main

main()
