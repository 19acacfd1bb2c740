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
