"""Refusing an option that is given twice, of which the parser would keep only the last."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if (
                times > 1
                and isinstance(option, TyperOption)
                and not (option.multiple or option.is_flag)
            ):
                raise typer.BadParameter("it takes one value, and was given more.", ctx, option)
        return super().parse_args(ctx, args)


def refuse_repeats(app: typer.Typer) -> None:
    """Make every command of the program refuse a repeated option that takes a single value."""
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance is not None
        refuse_repeats(group.typer_instance)
