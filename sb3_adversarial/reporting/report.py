"""One HTML page that says whether a run is working, and if not, why."""

import base64
import io
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from sb3_adversarial.core.archive import atomic_write
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.demonstrations import Demonstrations, expert_data
from sb3_adversarial.reporting import plots
from sb3_adversarial.reporting.diagnosis import diagnose
from sb3_adversarial.reporting.evaluation import mean_return, normalized_score, random_return
from sb3_adversarial.training.run_folder import RunFolder

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a }
h1 { overflow-wrap: anywhere } h2 { margin: 2rem 0 0 } img { max-width: 100% }
.verdict { background: #f2f5f8; border-left: 4px solid #0072b2; padding: .1rem 1rem }
td, th { text-align: left; padding: .1rem 1.5rem .1rem 0; overflow-wrap: anywhere } th { white-space: nowrap }
"""


def _section(title: str, guide: str, figure: Any) -> str:
    image = ""
    if figure is not None:
        figure.savefig(png := io.BytesIO(), format="png", dpi=130)
        image = f'<img alt="{escape(title)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
    return f"<h2>{escape(title)}</h2><p>{escape(guide)}</p>{image}"


def _table(rows: dict[str, str]) -> str:
    return f"<table>{''.join(f'<tr><th>{escape(k)}</th><td>{escape(v)}</td></tr>' for k, v in rows.items())}</table>"


def _reward_sections(
    run: RunFolder, expert: Demonstrations, policy: Demonstrations, dims: Sequence[int] | None
) -> list[str]:
    reward = run.reward()
    guide = "The two overlap once the policy behaves like the expert. Until then the expert should be to the right."
    sections = [_section("Learned reward, expert against policy", guide, plots.plot_rewards(reward, expert, policy))]
    try:
        figure = plots.plot_reward_map(reward, expert, policy, dims or (0, 1))
        guide = "Lighter is better. Other dimensions come from expert steps; far from the dots, the reward is a guess."
    except ValueError as error:
        if dims is not None:
            raise
        figure, guide = None, str(error)
    return [*sections, _section("Map of the reward", guide, figure)]


def write_report(run: RunFolder, path: Path, episodes: int, dims: Sequence[int] | None) -> str:
    """Returns the verdict."""
    import_extra("matplotlib", "plot", "The report")
    env, log = run.make_env(), run.log()
    model = run.model(env)
    policy = Demonstrations.record(model, env, episodes, 10_000, deterministic=False, progress_bar=True)
    fitted = expert_data(run.demonstrations(), env, run.reward().feature_space)
    expert = Demonstrations(fitted.episodes)
    returns = {
        "policy": mean_return(Demonstrations.record(model, env, episodes, 10_000)),
        "random": random_return(env, episodes),
        "expert": mean_return(expert),
    }
    gaps = {} if fitted.is_partial else plots.dimension_gaps(expert, policy)
    verdict, reasons = diagnose(log, normalized_score(*returns.values()), gaps)
    title = f"{run.settings['discriminator']} on {run.settings['env']}"
    figures = {f"{name} return": "unknown" if np.isnan(value) else f"{value:.1f}" for name, value in returns.items()}
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>',
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><h1>{escape(title)}</h1>',
        f'<div class="verdict"><p><strong>{escape(verdict)}</strong></p>',
        *(f"<p>{escape(reason)}</p>" for reason in (*reasons, *fitted.warnings)),
        "</div><p>",
        _table(
            {"steps": f"{model.num_timesteps:,}", **figures, "policy return, sampling": f"{mean_return(policy):.1f}"}
        ),
        _section(
            "Return",
            "The true return, which the policy is not trained on. The curve lags, and includes exploration noise.",
            plots.plot_returns(log, returns["expert"], returns["random"]),
        ),
        _section(
            "Discriminator",
            "In a healthy run the accuracy rises, then sinks towards chance as the policy catches up.",
            plots.plot_discriminator(log),
        ),
    ]
    if gaps:
        guide = (
            "The policy samples its actions here and below. "
            "Under about 0.25, a dimension is hard to tell from the expert's."
        )
        parts.append(_section("Where the policy differs", guide, plots.plot_dimension_gaps(expert, policy)))
    if not fitted.is_partial:
        parts += _reward_sections(run, expert, policy, dims)
    settings = {name: v if isinstance(v, str) else json.dumps(v) for name, v in run.settings.items() if v != {}}
    parts += ["<h2>Settings</h2>", _table(settings), "</html>"]
    with atomic_write(path) as file:
        file.write("\n".join(parts).encode())
    return verdict
