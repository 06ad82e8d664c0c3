"""The commands that process datasets without a server or a database."""

import sys
from argparse import Namespace

from tonefit.core.exceptions import InvalidInputError
from tonefit.datasets.building import build_corpus_file
from tonefit.datasets.corpus_file import write_corpus_file
from tonefit.datasets.loading import load_datasets
from tonefit.evaluation.folds import EvaluationConfig
from tonefit.evaluation.report import format_markdown, write_report
from tonefit.evaluation.runner import run_studies
from tonefit.evaluation.studies import STUDIES
from tonefit.settings import load_settings


def evaluate_datasets(arguments: Namespace) -> None:
    settings = load_settings()
    study_names = list(STUDIES if "all" in arguments.study else dict.fromkeys(arguments.study))
    if unknown_names := set(study_names) - set(STUDIES):
        raise InvalidInputError(
            f"Unknown --study {min(unknown_names)!r}: expected one of {', '.join(STUDIES)}."
        )
    config = EvaluationConfig(
        user_datasets=load_datasets(arguments.datasets),
        corpus_datasets=load_datasets(arguments.corpus),
        corpus_file=settings.corpus_file,
        split=arguments.speakers,
        emotions=settings.emotions,
        model_dir=settings.model_dir,
        cache_dir=settings.cache_dir,
    )
    # Before the studies, so that an unwritable path fails immediately.
    arguments.output.mkdir(parents=True, exist_ok=True)
    results = run_studies(config, study_names, arguments.repeats)
    write_report(results, arguments.output)
    print(format_markdown(results))
    print(f"The results are in {arguments.output}", file=sys.stderr)


def build_corpus(arguments: Namespace) -> None:
    settings = load_settings()
    datasets = load_datasets(arguments.datasets)
    corpus_file = build_corpus_file(datasets, settings.model_dir, settings.cache_dir)
    write_corpus_file(corpus_file, arguments.output)
    print(f"Wrote {len(corpus_file.corpus.vectors)} vectors to {arguments.output}")
