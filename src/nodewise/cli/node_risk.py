"""Commands about node risk and placement."""

import click

COMMANDS: list[click.Command] = []
