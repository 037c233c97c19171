"""The entry point of the `sloth` command, and the list of its subcommands."""

import atexit
import gc
import sys

import typer

from sloth.cli.compare import compare
from sloth.cli.dashboard import dashboard
from sloth.cli.duplicates import duplicates
from sloth.cli.evaluate import evaluate
from sloth.cli.export import export
from sloth.cli.inspect import inspect
from sloth.cli.leaderboard import leaderboard
from sloth.cli.mine import mine
from sloth.cli.predict import predict
from sloth.cli.report import report
from sloth.cli.search import search
from sloth.cli.serve import serve
from sloth.cli.suggest import suggest
from sloth.console import speak_as_a_command
from sloth.errors import unwinding_on_stop_signals, user_errors

app = typer.Typer(
    help="Fine-tune BERT on sentences and sentence pairs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command(
    add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)
def train(context: typer.Context) -> None:
    """Train a model, or a sweep with -m. The arguments are Hydra overrides."""
    from sloth.train import main

    main(context.args)


MODEL_COMMANDS = (predict, evaluate, suggest, search, mine, duplicates, serve, export, inspect)
RUN_COMMANDS = (compare, report, leaderboard, dashboard)
for command in (*MODEL_COMMANDS, *RUN_COMMANDS):
    app.command()(command)


def main() -> None:
    """Run the subcommand that `sys.argv` names, and turn a user's mistake into a short message."""
    # Importing torch makes millions of objects that are never freed, so collecting them only wastes time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    speak_as_a_command()
    if sys.argv[1:2] == ["-sc"]:  # Hydra's tab completion calls the program without its subcommand
        sys.argv.insert(1, "train")
    with user_errors():
        if sys.argv[1:2] == ["train"]:  # training handles stop signals itself, to save a checkpoint first
            app()
        else:
            with unwinding_on_stop_signals():
                app()
