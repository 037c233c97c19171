"""`python -m sloth`"""

from sloth.cli import main

main()
