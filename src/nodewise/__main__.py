"""Runs the command line as `python -m nodewise`."""

from nodewise.cli import main

main()
