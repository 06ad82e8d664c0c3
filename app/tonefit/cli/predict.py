"""`tonefit predict` and `tonefit timeline`."""

import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tonefit import Client, RefusedError
from tonefit.answers import Progress, Segment, Summary
from tonefit.cli.connection import create_client, get_audio_fields
from tonefit.cli.output import (
    EXIT_REJECTED,
    escape_control_characters,
    format_clip_error,
    format_duration,
    print_error,
    print_json,
    print_table,
)

# Enough to saturate a two-core server, and far below its limit on concurrent uploads.
_MAX_CONCURRENT_REQUESTS = 3


def predict_clips(arguments: Namespace) -> int:
    with create_client(arguments) as client, ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
        results = pool.map(partial(_predict_file, client, arguments), arguments.files)
        file_count = len(arguments.files)
        rows = list(
            tqdm(results, total=file_count, unit="file", delay=1, leave=False, disable=None)
        )

    predictions = [row for row in rows if "error" not in row]
    if arguments.json:
        print_json(rows)
    elif predictions:
        print_table(
            ["file", "emotion", *predictions[0]["probabilities"]],
            (
                [row["file"], row["emotion"], *_format_percentages(row["probabilities"])]
                for row in predictions
            ),
            text_column_count=2,
        )
        if not predictions[-1]["model"]["revision"]:
            _warn_unknown_user(arguments.user)
    for row in rows:
        if "error" in row:
            print_error(f"{row['file']}: {row['error']}")
    return 0 if len(predictions) == len(rows) else EXIT_REJECTED


def print_timeline(arguments: Namespace) -> None:
    with (
        create_client(arguments) as client,
        tqdm(unit="s", delay=1, leave=False, disable=None) as progress_bar,
    ):

        def update_progress_bar(progress: Progress) -> None:
            progress_bar.total = round(progress.duration_s)
            progress_bar.update(round(progress.position_s) - progress_bar.n)

        timeline = client.timeline(
            arguments.user,
            arguments.file,
            normalize=arguments.normalize,
            on_progress=update_progress_bar,
            **get_audio_fields(arguments),
        )
    if arguments.json:
        print_json(timeline)
        return
    headers = ["start", "end", "emotion", *timeline.summary.shares]
    print_table(headers, map(_format_segment, timeline.segments), text_column_count=3)
    print(*map(escape_control_characters, _format_summary(timeline.summary)), sep="\n")
    if timeline.segments and not timeline.segments[-1].model.revision:
        _warn_unknown_user(arguments.user)


def _predict_file(client: Client, arguments: Namespace, path: Path) -> dict[str, Any]:
    try:
        fields = asdict(client.predict(arguments.user, path, **get_audio_fields(arguments)))
    except (RefusedError, OSError) as error:
        fields = {"error": format_clip_error(error)}
    return {"file": str(path), **fields}


def _format_segment(segment: Segment) -> list[str]:
    times = format_duration(segment.start_s), format_duration(segment.end_s)
    return [*times, segment.emotion, *_format_percentages(segment.probabilities)]


def _format_summary(summary: Summary) -> list[str]:
    duration = format_duration(summary.duration_s)
    if not summary.start or not summary.end:
        return [f"No speech was found in {duration}."]
    fractions = ", ".join(f"{name} {value:.0%}" for name, value in summary.shares.items() if value)
    lines = [
        "",
        f"Speech: {format_duration(summary.speech_s)} of {duration}; {fractions}.",
        f"First third: {summary.start.emotion}. Last third: {summary.end.emotion}.",
    ]
    if angriest := summary.angriest:
        lines.append(
            f"Angriest at {format_duration(angriest.start_s)}: {angriest.anger:.0%} anger."
        )
    return lines


def _format_percentages(probabilities: dict[str, float]) -> list[str]:
    return [f"{value:.0%}" for value in probabilities.values()]


def _warn_unknown_user(user_id: str) -> None:
    """`user_id` may be misspelled."""
    print(f"\n{user_id!r} has no samples, so this is the general model.", file=sys.stderr)
