"""The entry point: parse the arguments, run the command, and map errors to exit codes."""

import logging
import os
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from io import TextIOWrapper
from pkgutil import resolve_name

from tonefit import ClientError, RefusedError, UnavailableError
from tonefit.cli.arguments import build_parser
from tonefit.cli.output import (
    EXIT_BROKEN_PIPE,
    EXIT_INTERRUPTED,
    EXIT_REJECTED,
    EXIT_UNAUTHORIZED,
    EXIT_UNAVAILABLE,
    EXIT_USAGE,
    format_error,
    print_error,
)
from tonefit.core.exceptions import ConfigurationError, TonefitError, UnauthorizedError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):  # The locale's encoding may not cover a file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(levelname)s:     %(message)s")
    logging.getLogger("tonefit").setLevel(logging.INFO)
    try:
        exit_code = _load_command(arguments)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Python would flush again, and fail, at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (TonefitError, ClientError, OSError, ArgumentTypeError) as error:
        print_error(format_error(error))
        return _get_exit_code(error)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return exit_code or 0


def _load_command(arguments: Namespace) -> Callable[[Namespace], int | None]:
    """Import only the selected command, because the server's libraries take seconds to load."""
    if arguments.requires_server and not find_spec("tonefit.services"):
        raise ConfigurationError(
            "This command requires the distribution `tonefit`, and only `tonefit-client` is "
            "installed."
        )
    command: Callable[[Namespace], int | None] = resolve_name(arguments.entry_point)
    return command


def _get_exit_code(error: Exception) -> int:
    match error:
        case ArgumentTypeError():
            return EXIT_USAGE
        case UnavailableError() | RefusedError(status=500):
            return EXIT_UNAVAILABLE
        case UnauthorizedError() | RefusedError(status=401 | 403):
            return EXIT_UNAUTHORIZED
        case _:
            return EXIT_REJECTED
