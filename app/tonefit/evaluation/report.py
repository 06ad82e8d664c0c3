"""Write results as JSON, Markdown tables, learning curves and confusion matrices."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from tonefit.evaluation.runner import StudyResult
from tonefit.evaluation.studies import Scenario, Trial

_LEGEND = """\
UAR: unweighted average recall in %, averaged over speakers. General: the general model's UAR on
the same clips. Worst tenth: the UAR of those speakers. ECE: expected calibration error. Commonest
answer: the % of one speaker's clips that get the same prediction, at worst. Imbalance: the training
set's largest class over its smallest.
"""
_THESIS_FEATURES_SUFFIX = ", 96 features"
_MIN_CURVE_POINTS = 3
_CURVE_PANEL_INCHES = 3.6
_CONFUSION_PANEL_INCHES = 3

type _ResultsByDataset = dict[str, list[StudyResult]]


def write_report(results: Sequence[StudyResult], output_directory: Path) -> None:
    """Write `results` to results.json, results.md and PNG plots in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    records = [_serialize_result(result) for result in results]
    (output_directory / "results.json").write_text(json.dumps(records, indent=1), "utf-8")
    (output_directory / "results.md").write_text(format_markdown(results), "utf-8")
    _write_plots(results, output_directory)


def format_markdown(results: Sequence[StudyResult]) -> str:
    """Return a Markdown table for each study in `results`, followed by a legend."""
    sections = []
    for study_name, group in groupby(results, attrgetter("study_name")):
        rows = [_format_row(result) for result in sorted(group, key=attrgetter("dataset_name"))]
        table = tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
        sections += [f"## {study_name}", table]
    return "\n\n".join([*sections, _LEGEND])


def _serialize_result(result: StudyResult) -> dict[str, object]:
    """Return `result` as a record of results.json, whose keys are a documented format."""
    trial, scenario, metrics = result.trial, result.trial.scenario, result.metrics
    return {
        "study": result.study_name,
        "dataset": result.dataset_name,
        "scenario": {
            "labels": scenario.labeled_count,
            "unlabelled": scenario.unlabeled_count,
            "choice": scenario.sampling,
            "wrong_labels": scenario.wrong_label_count,
            "new_sentences": scenario.has_new_sentences,
            "mostly": scenario.dominant_emotion,
            "enrolled_on": scenario.enrollment_condition,
            "tested_on": scenario.test_condition,
        },
        "method": trial.method,
        "front_end": trial.feature_set,
        "added_emotions": trial.added_emotions,
        "cross_corpus": trial.cross_corpus,
        "speakers": metrics.speaker_count,
        "uar": metrics.uar,
        "uar_interval": metrics.uar_interval,
        "general_uar": metrics.general_uar,
        "accuracy": metrics.accuracy,
        "worst_tenth_uar": metrics.bottom_decile_uar,
        "calibration_error": metrics.calibration_error,
        "commonest_answer_share": metrics.max_mode_percentage,
        "imbalance_ratio": metrics.imbalance_ratio,
        "uar_by_speaker": metrics.uar_by_speaker,
        "uar_by_group": metrics.uar_by_group,
        "classes": metrics.classes,
        "confusion": metrics.confusion_matrix,
    }


def _format_row(result: StudyResult) -> dict[str, str]:
    """Return the table cells of `result` by column name."""
    metrics = result.metrics
    low, high = metrics.uar_interval
    return {
        "users": result.dataset_name.replace("|", "\\|"),
        "speakers": str(metrics.speaker_count),
        "method": _format_method(result.trial),
        "samples": str(result.trial.scenario),
        "UAR": f"{metrics.uar:.1f}",
        "95% interval": f"{low:.1f} to {high:.1f}" if metrics.speaker_count > 1 else "",
        "general": f"{metrics.general_uar:.1f}",
        "accuracy": f"{metrics.accuracy:.1f}",
        "worst tenth": f"{metrics.bottom_decile_uar:.1f}",
        "ECE": f"{metrics.calibration_error:.3f}",
        "commonest answer": f"{metrics.max_mode_percentage:.0f}",
        "imbalance": "" if metrics.imbalance_ratio is None else f"{metrics.imbalance_ratio:.2f}",
    }


def _format_method(trial: Trial) -> str:
    name = trial.method
    if trial.feature_set == "thesis":
        name += _THESIS_FEATURES_SUFFIX
    if trial.added_emotions:
        name += f", with {' and '.join(trial.added_emotions)}"
    return name


def _write_plots(results: Sequence[StudyResult], output_directory: Path) -> None:
    """Plot those `results` whose scenario has only randomly sampled labels."""
    results_by_study: dict[str, _ResultsByDataset] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.trial.scenario == Scenario(result.trial.scenario.labeled_count):
            results_by_study[result.study_name][result.dataset_name].append(result)
    # A dataset's name may contain "$", which must not start mathtext.
    with matplotlib.rc_context({"text.parse_math": False}):
        for study_name, results_by_dataset in results_by_study.items():
            point_count = max(
                len({result.trial.scenario for result in dataset_results})
                for dataset_results in results_by_dataset.values()
            )
            if point_count >= _MIN_CURVE_POINTS:
                figure = _plot_learning_curves(results_by_dataset)
                figure.savefig(output_directory / f"{study_name}-curves.png")
        if "labels" in results_by_study:
            figure = _plot_confusion_matrices(results_by_study["labels"])
            figure.savefig(output_directory / "labels-confusion.png")


def _plot_learning_curves(results_by_dataset: _ResultsByDataset) -> Figure:
    """Plot UAR against the label count, with a panel per dataset and a curve per method."""
    panel_count = len(results_by_dataset)
    size_inches = (_CURVE_PANEL_INCHES * panel_count + 3, _CURVE_PANEL_INCHES + 0.4)
    figure = Figure(size_inches, layout="constrained")
    panels = figure.subplots(1, panel_count, sharey=True, squeeze=False)[0]
    colors: dict[str, str] = {}
    legend_handles = {}
    for panel, (dataset_name, results) in zip(panels, results_by_dataset.items(), strict=True):
        curves = defaultdict(list)
        for result in results:
            curves[_format_method(result.trial)].append(result)
        for name, curve in curves.items():
            # A method has the same color on both feature sets.
            color = colors.setdefault(name.replace(_THESIS_FEATURES_SUFFIX, ""), f"C{len(colors)}")
            style = "x--" if curve[0].trial.feature_set == "thesis" else "o-"
            counts = [result.trial.scenario.labeled_count for result in curve]
            uars = [result.metrics.uar for result in curve]
            [legend_handles[name]] = panel.plot(counts, uars, style, color=color)
            low, high = zip(*(result.metrics.uar_interval for result in curve), strict=True)
            panel.fill_between(counts, low, high, color=color, alpha=0.1, linewidth=0)
        panel.set(title=dataset_name, xlabel="labels")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("mean per-speaker UAR, %")
    figure.legend(
        legend_handles.values(), legend_handles.keys(), loc="outside right upper", fontsize="small"
    )
    return figure


def _plot_confusion_matrices(results_by_dataset: _ResultsByDataset) -> Figure:
    """Plot row-normalized confusion matrices, with a row of panels per dataset."""
    row_count, column_count = len(results_by_dataset), max(map(len, results_by_dataset.values()))
    size_inches = (_CONFUSION_PANEL_INCHES * column_count, _CONFUSION_PANEL_INCHES * row_count)
    figure = Figure(size_inches, layout="constrained")
    for row, (dataset_name, results) in enumerate(results_by_dataset.items()):
        for column, result in enumerate(results):
            panel = figure.add_subplot(row_count, column_count, row * column_count + column + 1)
            counts, classes = np.array(result.metrics.confusion_matrix), result.metrics.classes
            percentages = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
            panel.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
            for (y, x), percentage in np.ndenumerate(percentages):
                color = "white" if percentage > 50 else "black"
                panel.text(x, y, f"{percentage:.0f}", ha="center", va="center", color=color)
            panel.set_xticks(range(len(classes)), classes, rotation=30)
            panel.set_yticks(range(len(classes)), classes)
            title = f"{dataset_name}, {result.trial.scenario}"
            panel.set(title=title, xlabel="predicted class, %", ylabel="true class")
    return figure
