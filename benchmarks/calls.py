"""The throughput of timelines and the latency of live streams, with clients on the same machine."""

import asyncio
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import uvloop
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from benchmarks.audio import MU_LAW_PARAMS, AudioFormat, assemble_call, encode_mu_law, write_audio
from benchmarks.context import MAX_RSS_MB, BenchmarkContext
from benchmarks.timing import measure_duration_ms, measure_medians_ms, print_result
from tests.support.server import API_KEY, ServerProcess, build_auth_header
from tonefit.audio import SAMPLE_RATE
from tonefit.audio.augmentation import TELEPHONE_SAMPLE_RATE

STREAM_COUNT, STREAM_DURATION_S = 100, 60
FRAME_DURATION_S, FRAME_BYTES = 0.02, 160
# The range of the pauses between utterances, by speech pattern.
PAUSE_RANGES_S = {"conversation": (0.5, 5.0), "monologue": (0.4, 0.6), "continuous": (0, 0)}

_TELEPHONE_WAV = AudioFormat("wav", "pcm_mulaw", TELEPHONE_SAMPLE_RATE)
# The duration in minutes, the format and the speech pattern.
_RECORDINGS = {
    "1 minute": (1, _TELEPHONE_WAV, "monologue"),
    "1 hour": (60, _TELEPHONE_WAV, "monologue"),
    "1 hour with no pauses added": (60, _TELEPHONE_WAV, "continuous"),
    "1 hour of MP3": (60, AudioFormat("mp3", "mp3", SAMPLE_RATE), "monologue"),
    "4 hours": (240, _TELEPHONE_WAV, "monologue"),
}


def generate_call_audio(
    utterances: list[np.ndarray], pattern: str, duration_s: int, seed: int
) -> np.ndarray:
    rng = np.random.default_rng(seed)
    clips = [utterances[index] for index in rng.integers(len(utterances), size=duration_s // 2)]
    pauses_s = rng.uniform(*PAUSE_RANGES_S[pattern], len(clips)).tolist()
    return assemble_call(clips, pauses_s, rng)[0][: duration_s * SAMPLE_RATE]


def measure_timelines(context: BenchmarkContext) -> None:
    utterances = context.dataset.utterances
    with context.create_database() as database, database.start_server() as server:

        def write_recording(minute_count: int, audio_format: AudioFormat, pattern: str) -> Path:
            blocks = (
                generate_call_audio(utterances, pattern, 60, seed) for seed in range(minute_count)
            )
            write_audio(path := database.data_dir / "recording", audio_format, blocks)
            return path

        for name, recording in _RECORDINGS.items():
            initial_cpu_s, path = server.get_cpu_time_s(), write_recording(*recording)
            summary, wall_s = _post_timeline(server, path)
            duration_s, cpu_s = summary["duration_s"], server.get_cpu_time_s() - initial_cpu_s
            print_result(f"{name}, {summary['speech_s'] / duration_s:.0%} speech", wall_s, "s")
            print_result(
                "  per core", duration_s / max(wall_s, cpu_s), "times real time", minimum=100
            )
            print_result("  peak RSS", server.pop_peak_rss_mb(), "MB", maximum=MAX_RSS_MB)
        path = write_recording(30, _TELEPHONE_WAV, "monologue")
        _measure_prediction_interference(server, context.dataset.cycle_wavs(), path)


def _measure_prediction_interference(
    server: ServerProcess, wavs: Iterator[bytes], recording_path: Path
) -> None:
    def predict_clip() -> None:
        server.predict_clip("b", next(wavs))

    print_result("POST /predict alone", measure_medians_ms({"idle": predict_clip})["idle"], "ms")
    durations_ms = []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(_post_timeline, server, recording_path)
        while not future.done():
            durations_ms.append(measure_duration_ms(predict_clip))
            time.sleep(0.05)
    future.result()
    print_result("POST /predict during a timeline", float(np.median(durations_ms)), "ms")


def _post_timeline(server: ServerProcess, path: Path) -> tuple[dict[str, float], float]:
    """Return the timeline's summary, and the request's duration in seconds."""
    start_time = time.perf_counter()
    with path.open("rb") as file:
        response = server.send_request("POST", "/users/a/timeline", content=file)
    return response.json()["summary"], time.perf_counter() - start_time


def measure_streams(context: BenchmarkContext) -> None:
    with context.create_database() as database:
        for worker_count, pattern in ((1, "conversation"), (2, "conversation"), (2, "monologue")):
            with database.start_server(worker_count) as server:
                print(f"  --workers {worker_count}")
                uvloop.run(_measure_concurrent_streams(server, context.dataset.utterances, pattern))


async def _measure_concurrent_streams(
    server: ServerProcess, utterances: list[np.ndarray], pattern: str
) -> None:
    frames_by_stream = [
        _serialize_frames(
            encode_mu_law(generate_call_audio(utterances, pattern, STREAM_DURATION_S, seed))
        )
        for seed in range(STREAM_COUNT)
    ]
    initial_cpu_s = server.get_cpu_time_s()
    latencies_by_stream = await asyncio.gather(
        *(_stream_call(server, index, frames) for index, frames in enumerate(frames_by_stream))
    )
    core_count = (server.get_cpu_time_s() - initial_cpu_s) / STREAM_DURATION_S
    latencies_ms = 1000 * np.hstack(latencies_by_stream)
    median_ms, p95_ms, max_ms = np.percentile(latencies_ms, [50, 95, 100]).tolist()
    print_result(f"{STREAM_COUNT} calls, {pattern}: median latency", median_ms, "ms")
    print_result("  95th percentile", p95_ms, "ms", maximum=500)
    print_result("  maximum", max_ms, "ms")
    print_result("  server CPU", core_count, "cores")
    print_result("  peak RSS", server.pop_peak_rss_mb(), "MB", maximum=MAX_RSS_MB)


async def _stream_call(server: ServerProcess, index: int, frames: list[bytes]) -> list[float]:
    """Send `frames` in real time, and return the seconds from each segment's end to its event."""
    await asyncio.sleep(10 * index / STREAM_COUNT)
    url = server.get_websocket_url(f"/users/caller-{index}/stream?{urlencode(MU_LAW_PARAMS)}")
    loop, latencies_s = asyncio.get_running_loop(), []
    async with connect(url, additional_headers=build_auth_header(API_KEY), proxy=None) as websocket:
        start_time = time.perf_counter()

        def send_frame(frame_index: int) -> None:
            websocket.transport.write(frames[frame_index])
            if frame_index + 1 < len(frames):
                next_time = start_time + (frame_index + 2) * FRAME_DURATION_S
                loop.call_later(next_time - time.perf_counter(), send_frame, frame_index + 1)

        loop.call_later(FRAME_DURATION_S, send_frame, 0)
        async for message in websocket:
            event = json.loads(message)
            if event["type"] == "segment":
                latencies_s.append(time.perf_counter() - start_time - event["end_s"])
    return latencies_s


def _serialize_frames(audio: bytes) -> list[bytes]:
    """Serialize in advance, because these clients share the server's cores, unlike real ones."""
    starts = range(0, len(audio), FRAME_BYTES)
    frames = [Frame(Opcode.BINARY, audio[start : start + FRAME_BYTES]) for start in starts]
    frames.append(Frame(Opcode.TEXT, b'{"type": "stop"}'))
    return [frame.serialize(mask=True) for frame in frames]
