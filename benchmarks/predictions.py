"""The latency of prediction requests by clip duration and format, compared with the baselines."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

from benchmarks.audio import AUDIO_FORMATS, encode_audio
from benchmarks.baselines import ThesisBaseline, load_wav2vec2
from benchmarks.context import MAX_RSS_MB, BenchmarkContext
from benchmarks.dataset import DEFAULT_DURATION_S
from benchmarks.timing import Workload, measure_duration_ms, measure_medians_ms, print_result
from tests.support.server import ServerProcess

DURATIONS_S = (0.5, DEFAULT_DURATION_S, 10, 60)
STAGES = ("decode", "detect", "encode")

_PYTORCH, _INT8_ONNX = "wav2vec2-base in PyTorch", "wav2vec2-base in int8 ONNX"
_MIN_SPEEDUPS = {_PYTORCH: 20, _INT8_ONNX: 4}


def measure_predictions(context: BenchmarkContext) -> None:
    with context.create_database() as database, database.start_server() as server:
        for wav, label in islice(context.dataset.cycle_labeled_wavs(), 5):
            server.upload_sample("a", wav, label)
        post_clip = _create_post_workload(server, context.dataset.cycle_wavs())
        _compare_with_baselines(context, post_clip)
        _measure_stages(server, post_clip)
        _compare_get_with_post(server, post_clip)
        _measure_by_duration(context, server)
        print_result("peak RSS", server.pop_peak_rss_mb(), "MB", maximum=MAX_RSS_MB)


def _compare_with_baselines(context: BenchmarkContext, post_clip: Workload) -> None:
    wavs, thesis = context.dataset.cycle_wavs(), ThesisBaseline(context.dataset.directory)
    workloads = {
        "POST /predict, 2.5 s": post_clip,
        **_create_wav2vec2_workloads(context, DEFAULT_DURATION_S),
        "the thesis's pipeline": lambda: thesis.predict_clip(next(wavs)),
    }
    (name, tonefit_ms), *baselines = measure_medians_ms(workloads).items()
    print_result(name, tonefit_ms, "ms")
    for name, baseline_ms in baselines:
        print_result(name, baseline_ms, "ms")
        speedup = baseline_ms / tonefit_ms
        print_result("  Tonefit's speedup", speedup, "times", minimum=_MIN_SPEEDUPS.get(name))


def _measure_stages(server: ServerProcess, post_clip: Workload) -> None:
    def get_stage_total_ms(stage: str) -> float:
        return 1000 * server.get_metric("tonefit_stage_seconds_sum", stage=stage)

    run_count, initial_ms = 200, {stage: get_stage_total_ms(stage) for stage in STAGES}
    total_ms = sum(measure_duration_ms(post_clip) for _ in range(run_count))
    ms_by_stage = {stage: get_stage_total_ms(stage) - initial_ms[stage] for stage in STAGES}
    ms_by_stage["HTTP at both ends, database and forest"] = total_ms - sum(ms_by_stage.values())
    for stage, stage_ms in ms_by_stage.items():
        print_result(f"mean time in: {stage}", stage_ms / run_count, "ms")
    overhead_percent = 100 * (1 - ms_by_stage["encode"] / total_ms)
    print_result("time outside the encoder", overhead_percent, "%", maximum=25)


def _compare_get_with_post(server: ServerProcess, post_clip: Workload) -> None:
    get_prediction = partial(server.send_request, "GET", "/users/a/predict")
    medians_ms = measure_medians_ms({"POST": post_clip, "GET": get_prediction}, runs_per_round=30)
    print_result("GET /predict", medians_ms["GET"], "ms")
    print_result("  relative to POST", medians_ms["GET"] / medians_ms["POST"], "times", maximum=0.2)


def _measure_by_duration(context: BenchmarkContext, server: ServerProcess) -> None:
    post_workloads = {}
    for duration_s in DURATIONS_S:
        waveforms = [waveform for waveform, _ in context.dataset.create_clips(duration_s)[:12]]
        for name, audio_format in AUDIO_FORMATS.items():
            files = cycle([encode_audio(waveform, audio_format) for waveform in waveforms])
            post_workloads[name, duration_s] = _create_post_workload(server, files)
    medians_ms = measure_medians_ms(post_workloads, round_count=12, runs_per_round=1)
    for name in AUDIO_FORMATS:
        previous_ms_per_s = None
        for duration_s in DURATIONS_S:
            latency_ms = medians_ms[name, duration_s]
            label, ms_per_s = (
                f"{name}, {duration_s:g} s: {latency_ms:.1f} ms",
                latency_ms / duration_s,
            )
            print_result(label, ms_per_s, "ms per second", maximum=previous_ms_per_s)
            previous_ms_per_s = ms_per_s
    for duration_s in sorted(set(DURATIONS_S) - {DEFAULT_DURATION_S}):
        workloads = {
            "Tonefit": post_workloads["WAV", duration_s],
            **_create_wav2vec2_workloads(context, duration_s),
        }
        round_count = 7 if duration_s < 60 else 1
        (_, tonefit_ms), *baselines = measure_medians_ms(
            workloads, round_count, runs_per_round=1
        ).items()
        for name, baseline_ms in baselines:
            print_result(
                f"WAV, {duration_s:g} s, speedup over {name}", baseline_ms / tonefit_ms, "times"
            )


def _create_post_workload(server: ServerProcess, files: Iterator[bytes]) -> Workload:
    return lambda: server.predict_clip("a", next(files))


def _create_wav2vec2_workloads(context: BenchmarkContext, duration_s: float) -> dict[str, Workload]:
    waveforms = cycle([waveform for waveform, _ in context.dataset.create_clips(duration_s)])
    run_pytorch, run_int8_onnx = load_wav2vec2(context.temporary_directory)
    return {
        _PYTORCH: lambda: run_pytorch(next(waveforms)),
        _INT8_ONNX: lambda: run_int8_onnx(next(waveforms)),
    }
