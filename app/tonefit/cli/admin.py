"""The operator's commands that open the server's model directory or database."""

from argparse import Namespace
from dataclasses import replace

from tonefit.core.exceptions import InvalidInputError
from tonefit.datasets.loading import load_datasets, warn_unknown_labels
from tonefit.services import corpus
from tonefit.services.container import load_extractor, open_database
from tonefit.settings import load_settings


def fetch_encoder(_: Namespace) -> None:
    settings = load_settings()
    load_extractor(settings)
    print(f"The encoder is in {settings.model_dir}")


def import_corpus(arguments: Namespace) -> None:
    settings = load_settings()
    datasets = load_datasets([arguments.dataset])
    if len(datasets) > 1:
        names = ", ".join(dataset.name for dataset in datasets)
        raise InvalidInputError(f"{arguments.dataset} contains {names}. Import one at a time.")
    dataset = replace(datasets[0], name=arguments.name or datasets[0].name)
    if not any(clip.emotion in settings.emotions for clip in dataset.clips):
        raise InvalidInputError(f"No clip has one of the labels {', '.join(settings.emotions)}.")
    warn_unknown_labels(dataset, settings.emotions)
    with open_database(settings) as database:
        count = corpus.import_dataset(database, load_extractor(settings), dataset)
        print(f"Imported {count} of {len(dataset.clips)} clips as {dataset.name!r} into {database}")


def list_corpora(_: Namespace) -> None:
    with open_database(load_settings()) as database:
        for source in corpus.list_sources(database):
            state = "" if source.is_complete else " (in progress or interrupted: not in use)"
            print(f"{source.name}: {source.speaker_count} speakers, {source.row_count} rows{state}")


def remove_corpus(arguments: Namespace) -> None:
    with open_database(load_settings()) as database:
        corpus.remove_source(database, arguments.name)
        print(f"Removed {arguments.name!r} from {database}")
