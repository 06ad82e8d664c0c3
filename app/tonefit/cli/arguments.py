"""The commands and their options. Each command names its function as an entry point."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from tonefit import __version__

DEFAULT_URL = "http://127.0.0.1:8000"

# The `add_parser` method of a group of subcommands.
type AddParser = Callable[..., ArgumentParser]

_DATASET_HELP = "a manifest, a directory with one or with SPEAKER/EMOTION/, or a public corpus"
_CLIENT_EPILOG = (
    "The key is TONEFIT_API_KEY or, for a server on this machine, the one that it generated. "
    "Exit codes: 0 success; 1 some input was rejected; 2 invalid usage; 3 the server is "
    "unavailable, overloaded or failing; 4 the key is missing or rejected."
)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="tonefit", description="Speech emotion recognition for each user's own voice."
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(requires_server=True)
    add_parser = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    _add_client_commands(add_parser)
    _add_server_commands(add_parser)
    _add_evaluate_command(add_parser)
    _add_corpus_commands(add_parser)
    return parser


def _add_client_commands(add_parser: AddParser) -> None:
    def add_command(name: str, entry_point: str, summary: str) -> ArgumentParser:
        description = f"{summary.capitalize()}."
        command = add_parser(name, help=summary, description=description, epilog=_CLIENT_EPILOG)
        command.add_argument("--url", help=f"the server (default: TONEFIT_URL, or {DEFAULT_URL})")
        command.set_defaults(entry_point=entry_point, requires_server=False)
        return command

    enroll = add_command(
        "enroll", "tonefit.cli.enroll:enroll_recordings", "add a directory of one user's recordings"
    )
    predict = add_command(
        "predict", "tonefit.cli.predict:predict_clips", "predict the emotion in short clips"
    )
    timeline = add_command(
        "timeline", "tonefit.cli.predict:print_timeline", "predict each utterance of a recording"
    )
    add_command(
        "console",
        "tonefit.cli.connection:print_console_link",
        "print a link that signs in to the web console",
    )
    for command in (enroll, predict, timeline):
        _add_audio_arguments(command)

    enroll.add_argument(
        "directory",
        type=Path,
        metavar="DIRECTORY",
        help="with a subdirectory for each emotion, or a manifest.csv; or the manifest itself",
    )
    enroll.add_argument("--speaker", help="the rows to use, if the manifest has several speakers")
    enroll.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the label or audio options of a file that is already enrolled",
    )
    predict.add_argument("files", nargs="+", type=Path, metavar="FILE", help="up to 60 s each")
    timeline.add_argument("file", type=Path, metavar="FILE", help="up to four hours")
    timeline.add_argument(
        "--no-normalize",
        dest="normalize",
        action="store_false",
        help="do not adapt to the speaker within the recording",
    )


def _add_audio_arguments(command: ArgumentParser) -> None:
    command.add_argument("user", type=_parse_name, metavar="USER", help="your own id for the user")
    command.add_argument("--json", action="store_true", help="print JSON instead of a table")
    group = command.add_argument_group("audio")
    group.add_argument("--channel", type=int, metavar="N", help="the user's channel, from 0")
    group.add_argument("--encoding", metavar="NAME", help="with no header: mulaw, pcm_s16le...")
    group.add_argument("--sample-rate", type=int, metavar="HZ", help="with no header")
    group.add_argument("--channels", type=int, metavar="N", help="with no header")


def _add_server_commands(add_parser: AddParser) -> None:
    serve = add_parser("serve", help="run the HTTP service")
    serve.set_defaults(entry_point="tonefit.cli.serve:start_server")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=_parse_port, default=8000, help="default: %(default)s")
    serve.add_argument(
        "--workers", type=_parse_count, default=1, help="processes (default: %(default)s)"
    )
    serve.add_argument(
        "--link", action="store_true", help="print a link that signs in to the console"
    )
    fetch = add_parser("fetch", help="download the encoder to the model directory")
    fetch.set_defaults(entry_point="tonefit.cli.admin:fetch_encoder")


def _add_evaluate_command(add_parser: AddParser) -> None:
    command = add_parser("evaluate", help="measure accuracy on labeled speech")
    command.set_defaults(entry_point="tonefit.cli.offline:evaluate_datasets")
    command.add_argument("datasets", nargs="+", type=Path, metavar="DATASET", help=_DATASET_HELP)
    command.add_argument(
        "--corpus",
        nargs="+",
        type=Path,
        default=[],
        metavar="DATASET",
        help="build the corpus from this audio, without each fold's users (default: as bundled)",
    )
    command.add_argument(
        "--study", nargs="+", default=["labels"], help="study names, or `all` (default: labels)"
    )
    command.add_argument(
        "--speakers",
        choices=["held-out", "tuning", "all"],
        default="held-out",
        help="of the public corpora (default: those that Tonefit was not tuned on)",
    )
    command.add_argument("--repeats", type=_parse_count, default=10, help="default: %(default)s")
    command.add_argument(
        "--output",
        type=Path,
        default="evaluation",
        metavar="DIRECTORY",
        help="default: %(default)s",
    )


def _add_corpus_commands(add_parser: AddParser) -> None:
    corpus = add_parser("corpus", help="manage the multi-user corpus")
    add_parser = corpus.add_subparsers(required=True, metavar="COMMAND").add_parser

    command = add_parser("import", help="add your own labeled speakers, for every user")
    command.set_defaults(entry_point="tonefit.cli.admin:import_corpus")
    command.add_argument("dataset", type=Path, metavar="DATASET", help=_DATASET_HELP)
    command.add_argument(
        "--name", type=_parse_name, help="default: that of the public corpus, directory or manifest"
    )

    command = add_parser("list", help="list the corpus's sources")
    command.set_defaults(entry_point="tonefit.cli.admin:list_corpora")

    command = add_parser("remove", help="remove an imported source")
    command.set_defaults(entry_point="tonefit.cli.admin:remove_corpus")
    command.add_argument("name", metavar="NAME")

    command = add_parser("build", help="build the corpus and the projection from audio")
    command.set_defaults(entry_point="tonefit.cli.offline:build_corpus")
    command.add_argument("datasets", nargs="+", type=Path, metavar="DATASET", help=_DATASET_HELP)
    command.add_argument(
        "--output", type=Path, default="corpus.npz", metavar="FILE", help="default: %(default)s"
    )


def _parse_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parse_name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ArgumentTypeError(f"expected one non-blank line of text, got {text!r}")
    return text


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise ArgumentTypeError(f"expected an integer from 0 to 65535, got {text!r}")
    return int(text)
