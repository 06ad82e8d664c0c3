"""`tonefit serve`, in its own module so that a supervisor process imports no model code."""

from argparse import Namespace

from tonefit.api.server import run_server
from tonefit.settings import load_settings


def start_server(arguments: Namespace) -> None:
    run_server(
        load_settings(),
        host=arguments.host,
        port=arguments.port,
        worker_count=arguments.workers,
        print_link=arguments.link,
    )
