"""The page for a folder that ``clone`` made. With no environment, it can only compare predictions."""

from pathlib import Path

import numpy as np

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.demonstrations import expert_data
from sb3_adversarial.evaluation.held_out import HeldOutErrors, chunk_length_of, predicted_chunks
from sb3_adversarial.report import page
from sb3_adversarial.report.figures import EXPERT, POLICY, new_figure, plain
from sb3_adversarial.report.one_run import Contents
from sb3_adversarial.runs.folder import RunFolder

UNMEASURED = "No episode was held out, so the clone's error is unknown."
_MOST_ACTIONS = 16
_MOST_STEPS = 1000
_SETTINGS = ("demos", "preset", "seed", "resize", "frame_stack", "model_arg")


def write_clone_report(run: RunFolder, path: Path, contents: Contents) -> HeldOutErrors | None:
    import_extra("matplotlib", "plot", "The report")
    errors = run.held_out_errors()
    caveat = "A small error does not prove that it does the task. Only playing it can show that."
    parts = [page.verdict(UNMEASURED if errors is None else errors.verdict(), [caveat])]
    if errors is not None:
        rows = {"clone": errors.held_out_error, **errors.baselines}
        parts.append(page.figures_table([("", "error"), *((name, f"{error:.4g}") for name, error in rows.items())]))
    steps = [
        f"Write it as ONNX: sb3-adversarial export {run.path}",
        f"With a simulator, improve it: sb3-adversarial train --from {run.path} --env ID",
    ]
    parts += [
        _predictions(run, errors, contents),
        page.settings({name: getattr(run.settings, name) for name in _SETTINGS}),
        page.next_steps(steps),
    ]
    page.write(path, f"A clone of {run.settings.demos}", parts)
    return errors


def _predictions(run: RunFolder, errors: HeldOutErrors | None, contents: Contents) -> str:
    env = run.playback()
    model = run.model(env)
    episode = 0 if errors is None else errors.episodes[0]
    expert = expert_data(run.demonstrations().with_names(actions=contents.action_names).select(episode), env)
    count = min(expert.episodes.n_steps, _MOST_STEPS)
    actions = expert.episodes.actions[:count].reshape(count, -1)
    starts = np.arange(0, count, chunk_length_of(model))
    predicted = predicted_chunks(model, expert, starts).reshape(-1, actions.shape[1])[:count]
    names = expert.episodes.action_names or [f"action[{index}]" for index in range(actions.shape[1])]
    figures = []
    for index, name in enumerate(names[:_MOST_ACTIONS]):
        figure, (axes,) = new_figure()
        axes.plot(actions[:, index], color=EXPERT, label="expert")
        axes.plot(predicted[:, index], color=POLICY, label="clone")
        axes.set(xlabel="step", ylabel=plain(name))
        axes.legend()
        figures.append(page.picture(figure, name))
    kind = "which it was fitted to" if errors is None else "which was held out"
    about = f"Episode {episode}, {kind}. The clone sees the expert's observation every {chunk_length_of(model)} steps."
    return page.section("Its actions beside the expert's", about, figures)
