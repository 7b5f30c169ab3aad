"""Commands about live sources."""

import click

COMMANDS: list[click.Command] = []
