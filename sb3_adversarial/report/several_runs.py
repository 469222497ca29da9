"""One HTML page on several runs. Those that differ only in their seed are summed up, with intervals over runs."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.evaluation.comparison import Comparison, Gain, over_runs
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.summary import cells, gain_text, text_table, to_data
from sb3_adversarial.evaluation.verdict import GOOD_SCORE, Verdict, judge
from sb3_adversarial.report import page
from sb3_adversarial.report.advice import DISTANCE, RETURN
from sb3_adversarial.report.figures import logged, new_figure, plain
from sb3_adversarial.report.one_run import Contents, title_of
from sb3_adversarial.runs.evaluating import compare, n_evaluation_envs
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.sb3.success_log import SUCCESS_SHARE

#: Runs may differ in these and still be repeats of one experiment.
_INCIDENTAL = ("seed", "save_freq", "vec_env", "threads", "retrained_from")
_FEW_RUNS = 5


class Result(NamedTuple):
    run: RunFolder
    steps: int
    comparison: Comparison

    @property
    def score(self) -> float:
        return self.comparison.table["policy"]["score"].mean

    @property
    def verdict(self) -> Verdict:
        return judge(self.comparison)


def common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([os.path.abspath(path) for path in paths]))


def _evaluate(path: Path, contents: Contents) -> Result:
    run = RunFolder(path)
    trial = contents.trial
    with closing(run.environment().make(n_evaluation_envs(run, trial))) as env:
        model = run.model(env)
        comparison, _ = compare(model, env, trial, run.demonstrations(), run, contents.with_clone)
    return Result(run, model.num_timesteps, comparison)


def _experiment(run: RunFolder) -> dict[str, object]:
    essential = {name: value for name, value in run.settings.to_data().items() if name not in _INCIDENTAL}
    return essential | {"clone": run.has_cloned(), "retrained": run.settings.is_retrained or None}


def _grouped(results: Sequence[Result]) -> tuple[dict[str, list[Result]], dict[str, object]]:
    """By the settings in which they differ; and the settings that all share."""
    experiments = [_experiment(result.run) for result in results]
    names = dict.fromkeys(name for experiment in experiments for name in experiment)
    varied = [name for name in names if len({json.dumps(e.get(name), sort_keys=True) for e in experiments}) > 1]
    groups: dict[str, list[Result]] = {}
    for result, experiment in zip(results, experiments, strict=True):
        label = ", ".join(f"{name} {page.setting_text(experiment.get(name))}" for name in varied)
        groups.setdefault(label or "all runs", []).append(result)
    return groups, {name: value for name, value in experiments[0].items() if name not in varied}


def _curves(groups: Mapping[str, Sequence[Result]], key: str, meaning: str) -> str:
    figure, (axes,) = new_figure()
    for number, (label, results) in enumerate(groups.items()):
        curves = [curve for result in results if len((curve := logged(result.run.log(), key))[0])]
        if not curves:
            continue
        for curve in curves:
            axes.plot(*curve, color=f"C{number}", linewidth=0.6, alpha=0.5)
        first = max(steps[0] for steps, _ in curves)
        last = min(steps[-1] for steps, _ in curves)
        steps = np.linspace(first, last, 100 if first <= last else 0)
        columns = np.transpose([np.interp(steps, *curve) for curve in curves])
        mean, low, high = np.reshape([Estimate.of(column) for column in columns], (-1, 3)).T
        axes.plot(steps, mean, color=f"C{number}", linewidth=2, label=plain(label))
        axes.fill_between(steps, low, high, color=f"C{number}", alpha=0.15, linewidth=0)
    if not axes.lines:
        return ""
    axes.set(xlabel="environment steps", ylabel=meaning)
    axes.locator_params(axis="x", nbins=4)
    if len(groups) > 1:
        axes.legend(fontsize="small")
    return page.picture(figure, meaning)


def _verdict(results: Sequence[Result]) -> str:
    score = over_runs([result.comparison for result in results])["policy"]["score"]
    by_distance = any(result.comparison.scored_by == "distance" for result in results)
    measure = (score.text(".2f") + (", by distance" if by_distance else "")) if score.is_known else "unknown"
    counts = Counter(result.verdict.value for result in results)
    by_success = ", by their success" if any(result.verdict.measure == "success" for result in results) else ""
    sentences = [f"The normalised score is {measure}."]
    if counts["unknown"] < len(results):
        sentences.append(f"Runs that reach {GOOD_SCORE}: {counts['expert']} of {len(results)}{by_success}.")
    if counts["unknown"]:
        sentences.append(f"Whether {counts['unknown']} of {len(results)} work is unknown.")
    if (gain := _gain(results)) is not None:
        sentences.append(f"Gain over the clone: {gain_text(gain, 'seeds')}.")
    return " ".join(sentences)


def _gain(results: Sequence[Result]) -> Gain | None:
    """Over runs, if all have a gain in the same measure."""
    gains = [result.comparison.gain for result in results if result.comparison.gain is not None]
    if len(gains) < len(results) or len({gain.measure for gain in gains}) > 1:
        return None
    return Gain(gains[0].measure, Estimate.of([gain.estimate.mean for gain in gains]))


def _group_data(label: str, results: Sequence[Result]) -> dict[str, object]:
    table = over_runs([result.comparison for result in results])
    verdicts = {result.verdict.value for result in results}
    gain = _gain(results)
    return {
        "label": label,
        "verdict": next(value for value in ("short", "unknown", "expert") if value in verdicts),
        "gain_over_clone": None if gain is None else gain.estimate.to_data(),
        **{name: {key: value.to_data() for key, value in row.items()} for name, row in table.items()},
        "runs": {str(result.run.path): to_data(result.comparison) for result in results},
    }


def _advice(groups: Mapping[str, Sequence[Result]]) -> list[str]:
    results = [result for group in groups.values() for result in group]
    advice = []
    if poor := [result for result in results if result.verdict.value == "short"]:
        worst = min(poor, key=lambda result: np.nan_to_num(result.score))
        advice.append(f"Run report on {worst.run.path} alone, which did worst, to see why.")
    if any(result.verdict.value == "unknown" for result in results):
        advice.append("Where the verdict is unknown, watch the policy before you rely on it: evaluate --video.")
    if min(map(len, groups.values())) < _FEW_RUNS:
        advice.append(f"Under {_FEW_RUNS} runs with the same settings, an interval is wide. Train more seeds.")
    if len(groups) > 1:
        advice.append("Where two settings' intervals overlap widely, these runs do not show which is better.")
    if all(result.verdict.value == "expert" for result in results):
        advice.append("Every run works. The best one's figure is partly luck, so measure it again with another --seed.")
    return advice


def write_several(paths: Sequence[Path], path: Path, contents: Contents) -> tuple[str, dict[str, object]]:
    """Returns the findings as text, and as data."""
    import_extra("matplotlib", "plot", "The report")
    results = []
    remarks = []
    for run_path in paths:
        try:
            results.append(_evaluate(run_path, contents))
        except FileNotFoundError as error:  # It may still be training.
            remarks.append(f"{run_path} is left out. {error}")
            warnings.warn(remarks[-1], stacklevel=2)
    if not results:
        raise FileNotFoundError("None of these runs has a model yet.")
    groups, shared = _grouped(results)
    root = common_folder(paths)
    how = f"Each run played {contents.trial}. Brackets hold 95% intervals of the mean over runs."
    parts = []
    lines = [how]
    for label, group in groups.items():
        table = over_runs([result.comparison for result in group])
        verdict = _verdict(group)
        each = {os.path.relpath(result.run.path, root): result.comparison.table["policy"] for result in group}
        steps = ["steps", *(f"{result.steps:,}" for result in group)]
        parts += [
            page.section(label) if len(groups) > 1 else "",
            page.verdict(verdict, remarks),
            page.figures_table(cells(table)),
        ]
        parts.append(page.paragraph(f"{how} In the next table, they hold those over one run's episodes."))
        parts.append(page.figures_table([[*row, last] for row, last in zip(cells(each), steps, strict=True)]))
        lines += ["", f"{label}: {verdict}" if len(groups) > 1 else verdict, text_table(table)]
    has_reward = any(result.comparison.has_reward for result in results)
    figures = [_curves(groups, RETURN, "true return")] if has_reward else []
    figures += [_curves(groups, SUCCESS_SHARE, "success rate"), _curves(groups, DISTANCE, "distance")]
    introduction = "Training episodes, with sampled actions: each run, their mean, and its 95% interval."
    parts += [page.section("Training", introduction, figures), page.settings(shared), page.next_steps(_advice(groups))]
    titles = {title_of(result.run.settings) for result in results}
    page.write(path, f"{len(results)} runs" + (f": {titles.pop()}" if len(titles) == 1 else ""), parts)
    return "\n".join(lines), {"version": 1, "groups": [_group_data(*item) for item in groups.items()]}
