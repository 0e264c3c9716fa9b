"""`python -m playgym`."""

from playgym.cli import main

main()
