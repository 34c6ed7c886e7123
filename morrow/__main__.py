"""The entry point of `morrow`, `python -m morrow` and the scripts beside the README."""

import io
import sys
from collections.abc import Sequence

from morrow.runtime.gc_tuning import enable_gc_freeze
from morrow.shadowing import detect_shadowing

USER_ERROR_EXIT_CODE = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line on `arguments` (default: `sys.argv`). A `UserError` exits with status 2."""
    enable_gc_freeze()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # the console may not encode every symbol or path
    if not (message := detect_shadowing()):
        from datafeeds.common.errors import UserError
        from morrow.cli.app import app

        try:
            return app(args=arguments, prog_name="morrow")
        except UserError as error:
            from morrow.cli.output_files import save_anomalies

            message = f"{error}{save_anomalies(error)}"
        except MemoryError:
            message = "The machine ran out of memory. Give fewer stocks or dates, with --tickers or --start."
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(USER_ERROR_EXIT_CODE)


if __name__ == "__main__":
    main()
