"""Commands about jobs, their failures and advice."""

import click

COMMANDS: list[click.Command] = []
