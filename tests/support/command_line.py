"""The `petac` command in this process, which spares each test the start of Python."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from petac.cli import main


def petac(*arguments):
    out, err = StringIO(), StringIO()
    argv = ["petac", *map(str, arguments)]
    with (
        patch.object(sys, "argv", argv),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return CompletedProcess(argv, ended.value.code, out.getvalue(), err.getvalue())


def run_petac(*arguments, typed=None):
    """The exit status and all that was printed. With `typed`, standard input is a terminal with that text."""
    keyboard = StringIO(typed or "")
    keyboard.isatty = lambda: typed is not None
    with patch.object(sys, "stdin", keyboard):
        done = petac(*arguments)
    return done.returncode, done.stdout + done.stderr
