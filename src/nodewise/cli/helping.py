"""Keeps `--help` short: shared options are only named, until `--help --full`."""

from typing import Any

import click

_FULL = "nodewise.full_help"


class Shared(click.Option):
    """An option that many commands have, which the short help names under its `heading`."""

    def __init__(self, *flags: Any, heading: str, **traits: Any) -> None:
        super().__init__(*flags, **traits)
        self.heading = heading


class Brief(click.Command):
    """A command whose help describes only its own options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Takes `--full` from beside `--help`, also for a command that has no such option."""
        if "--full" in args and not set(args).isdisjoint(ctx.help_option_names):
            ctx.meta[_FULL], args = True, [word for word in args if word != "--full"]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes the command's own options, and the names of the others."""
        if wants_full_help(ctx):
            click.Command.format_options(self, ctx, formatter)
            return
        own, shared = [], dict[str, list[str]]()
        for option in self.params:
            record = isinstance(option, click.Option) and option.get_help_record(ctx)
            if record and isinstance(option, Shared):
                shared.setdefault(option.heading, []).append(max(option.opts, key=len))
            elif record:
                own.append(record)
        if own:
            with formatter.section("Options"):
                formatter.write_dl(own, col_max=24)
        formatter.write_paragraph()
        for heading, flags in shared.items():
            # Click would break a line at the hyphen inside a flag.
            text = click.wrap_text(
                f"{heading}: {' '.join(flags)}".replace("-", "\0"), formatter.width, "", "  "
            )
            formatter.write(text.replace("\0", "-") + "\n")
        if "Output" in shared:
            formatter.write_text("--help --full describes each of them.")


def wants_full_help(ctx: click.Context) -> bool:
    """Returns whether `--full` was given beside `--help`."""
    return bool(ctx.meta.get(_FULL))
