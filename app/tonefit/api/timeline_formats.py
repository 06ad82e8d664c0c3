"""Serialize a timeline as JSON, NDJSON, WebVTT or CSV."""

import csv
import html
import io
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import mimeparse
from pydantic_core import to_json

from tonefit.answers import Segment, Timeline
from tonefit.api.schemas import TimelineFormat
from tonefit.services.timelines import TimelineUpdate

MEDIA_TYPES: dict[TimelineFormat, str] = {
    "json": "application/json",
    "ndjson": "application/x-ndjson",
    "vtt": "text/vtt",
    "csv": "text/csv",
}


def negotiate_format(accept_header: str) -> TimelineFormat:
    """Return the format that `accept_header` prefers, or `json` if it accepts none.

    A named type takes precedence over a wildcard, and among equals the first one named does.
    """
    header = accept_header.lower()
    media_ranges = []
    for text in header.split(","):
        with suppress(mimeparse.MimeTypeParseException):
            media_ranges.append(mimeparse.parse_media_range(text))

    def rank_format(name: TimelineFormat) -> tuple[float, ...]:
        quality = mimeparse.quality_parsed(MEDIA_TYPES[name], media_ranges)
        offset = header.find(MEDIA_TYPES[name])
        return (offset >= 0, quality, -offset) if quality else ()

    return max(MEDIA_TYPES, key=rank_format)


def format_ndjson_line(line_type: str, fields: dict[str, Any]) -> bytes:
    return to_json({**fields, "type": line_type}) + b"\n"


def format_ndjson_update(update: TimelineUpdate) -> bytes:
    lines = [format_ndjson_line("segment", asdict(segment)) for segment in update.segments]
    if update.progress:
        lines.append(format_ndjson_line("progress", asdict(update.progress)))
    if update.summary:
        lines.append(format_ndjson_line("summary", asdict(update.summary)))
    return b"".join(lines)


def format_timeline(timeline: Timeline, timeline_format: TimelineFormat) -> bytes | str:
    match timeline_format:
        case "vtt":
            return "WEBVTT\n" + "".join(map(_format_cue, timeline.segments))
        case "csv":
            return _format_csv(timeline)
        case _:
            return to_json(timeline)


def _format_cue(segment: Segment) -> str:
    text = html.escape(f"{segment.emotion} {segment.confidence:.0%}", quote=False)
    return (
        f"\n{_format_timestamp(segment.start_s)} --> {_format_timestamp(segment.end_s)}\n{text}\n"
    )


def _format_timestamp(time_s: float) -> str:
    minutes, milliseconds = divmod(round(time_s * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _format_csv(timeline: Timeline) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["start_s", "end_s", "emotion", "confidence", *timeline.summary.shares])
    for segment in timeline.segments:
        values = (f"{value:.4f}" for value in (segment.confidence, *segment.probabilities.values()))
        writer.writerow([segment.start_s, segment.end_s, segment.emotion, *values])
    return text.getvalue()
