"""Runs the command line in this process or in a subprocess."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from morrow.__main__ import main

ROOT = Path(__file__).parents[2]
TINY_OPTIONS = ["--budget=quick", "--population=2", "--generations=3", "--epochs=2"]
MODEL_SOURCE_PREFIX = """from predictors.model import Model
class Mine(Model):
    def fit(self, past, settings, seed): pass
    def predict(self, state, samples, settings):
        """


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def run_cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            return CommandResult(system_exit.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def run_python(*arguments, **options):
    completed = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        **{"cwd": ROOT} | options,
    )
    return CommandResult(completed.returncode, completed.stdout, completed.stderr)


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
