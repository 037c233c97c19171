"""sloth speaks through `logging` and `warnings`."""

import sys

import pytest
from helpers import run

SPEAK = "from sloth.console import log; log.info('rows: 100% [b]read[/b]'); log.warning('few rows')"


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("pass", "rows: 100% [b]read[/b]\nWarning: few rows\n"),
        ("logging.getLogger('sloth').setLevel('WARNING')", "Warning: few rows\n"),
        ("logging.basicConfig(format='> %(message)s')", "> rows: 100% [b]read[/b]\n> few rows\n"),
    ],
)
def test_each_line_is_said_once_and_as_the_program_wishes(setup, said):
    assert run(sys.executable, "-c", f"import logging; {setup}; {SPEAK}").stderr == said


def test_a_command_prints_a_warning_as_one_line():
    script = (
        "import warnings, sloth, sloth.console; sloth.console.speak_as_a_command(); "
        "warnings.warn('few rows', sloth.SlothWarning)"
    )
    assert run(sys.executable, "-c", script).stderr == "Warning: few rows\n"
