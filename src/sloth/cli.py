"""The `sloth` command."""

import sys

import typer

from sloth.errors import SlothError

app = typer.Typer(
    help="Fine-tune BERT on sentences and sentence pairs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except SlothError as error:
        sys.exit(f"error: {error}")
