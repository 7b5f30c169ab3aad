"""Commands about job risk."""

import click

COMMANDS: list[click.Command] = []
