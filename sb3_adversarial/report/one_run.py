"""One HTML page that says whether a run is working, and what to try next."""

import io
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.evaluation.comparison import Comparison
from sb3_adversarial.evaluation.summary import cells, gain_text
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.evaluation.verdict import judge
from sb3_adversarial.report import film, page, plots, reward_views
from sb3_adversarial.report.advice import DISTANCE, advise, success_key
from sb3_adversarial.report.dimensions import dimension_gaps, fixed_by_reset
from sb3_adversarial.report.figures import POLICY, draw_curve, new_figure
from sb3_adversarial.report.reward_checks import check_reward
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.runs.evaluating import compare, n_evaluation_envs, scorer_for
from sb3_adversarial.runs.folder import CALLBACK_NAME, RunFolder
from sb3_adversarial.runs.settings import RunSettings

_DIMENSIONS = 4
_FILM_STEPS = 1000
_FILM_FRAMES = 120


@dataclass(frozen=True)
class Contents:
    """What the user may choose of a report."""

    trial: Trial
    with_clone: bool = True
    with_film: bool = True
    dims: Sequence[int] | None = None
    obs_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None


def title_of(settings: RunSettings) -> str:
    if settings.is_retrained:
        return f"A fresh policy on a learned reward, in {settings.env}"
    return f"{settings.discriminator} on {settings.env}"


def write_report(run: RunFolder, path: Path, contents: Contents) -> Comparison:
    """Returns the evaluation behind its verdict."""
    import_extra("matplotlib", "plot", "The report")
    trial = contents.trial
    log = run.log()
    demonstrations = run.demonstrations()
    with closing(run.environment().make(n_evaluation_envs(run, trial))) as env:
        model = run.model(env)
        scorer = scorer_for(demonstrations, env, run)
        reward, about_reward = _reward(run)
        # Demonstrations of a part of the observation cannot be set beside the policy's episodes.
        expert = None if scorer.is_partial else scorer.expert.with_names(contents.obs_names, contents.action_names)
        if expert is not None and contents.dims is not None:
            reward_views.map_dimensions(reward, expert, contents.dims)  # Refuse wrong ones before playing.
        comparison, policy = compare(model, env, trial, demonstrations, run, contents.with_clone)
    policy = policy.with_names(contents.obs_names, contents.action_names)
    gaps = {} if expert is None else _controllable_gaps(expert, policy)
    dependence = reward_views.reward_dependence(reward, *_sources(expert, policy))
    findings = check_reward(reward, dependence, expert, policy)
    doubts = [finding.text for finding in findings if finding.is_warning]
    about_reward = " ".join([about_reward, *(finding.text for finding in findings)])
    parts = [
        page.verdict(judge(comparison).text, [*_remarks(run, comparison), *scorer.warnings, *doubts]),
        page.figures_table(cells(comparison.table)),
        page.paragraph(
            f"The policy is {run.model_file().relative_to(run.path).as_posix()}, after {model.num_timesteps:,} steps. "
            f"It played {trial}. Brackets hold 95% intervals of the mean. The expert's row is from the "
            "demonstrations, and its distance is what chance alone would leave."
        ),
        _film(run, model, scorer.expert, policy, trial) if contents.with_film else "",
        _training(log, comparison, model.num_timesteps),
        _differences(expert, policy, gaps) if expert is not None and gaps else "",
        *_reward_sections(reward, about_reward, dependence, expert, policy, contents.dims),
        page.settings(run.settings.to_data() | {"clone": run.has_cloned()}),
        page.next_steps(advise(run, comparison, gaps, isinstance(model.action_space, spaces.Box))),
    ]
    page.write(path, title_of(run.settings), parts)
    return comparison


def _controllable_gaps(expert: Demonstrations, policy: Demonstrations) -> dict[str, float]:
    fixed = fixed_by_reset(expert, policy)
    return {name: gap for name, gap in dimension_gaps(expert, policy).items() if name not in fixed}


def _remarks(run: RunFolder, comparison: Comparison) -> list[str]:
    remarks = [] if comparison.gain is None else [f"Gain over the clone: {gain_text(comparison.gain)}."]
    if run.settings.is_retrained:
        remarks.append(
            f"It learned from the reward of {run.settings.retrained_from} alone. The expert's figures are from "
            "that run's environment, so if the dynamics differ here, a score of 1 may be out of reach."
        )
    if comparison.scored_by == "distance":
        remarks.append(
            "No reward sets the expert above random play, so the score comes from the distance between the states "
            "that are visited and the demonstrations'."
        )
    return remarks


def _reward(run: RunFolder) -> tuple[LearnedReward, str]:
    if run.settings.is_retrained:
        return run.reward(), "This is reward.zip, the reward that the policy was trained on."
    if run.files.fitted_reward.exists():
        return run.fitted_reward(), "This is fitted_reward.zip, the reward that was fitted for training a new policy."
    return run.reward(), "This is the discriminator's latest reward."


def _film(run: RunFolder, model: BaseAlgorithm, expert: Demonstrations, policy: Demonstrations, trial: Trial) -> str:
    longest = min(max(expert.episode_lengths[0], policy.episode_lengths[0]), _FILM_STEPS)
    environment = run.environment()
    if environment.contexts is not None or environment.frame_stack:  # The camera needs raw observations.
        expert = run.demonstrations()
    if environment.contexts is not None:  # Film both in the expert's first context.
        environment = replace(environment, contexts=replace(environment.contexts, chosen=environment.contexts.drawn[0]))
    try:
        with film.Camera(environment, prefers_observations=True) as camera:
            steps = range(0, longest, max(math.ceil(longest / _FILM_FRAMES), math.ceil(camera.fps / film.GIF_FPS)))
            ours = []
            film.film_policy(model, camera, replace(trial, episodes=1), lambda f: ours.append(film.gif_image(f)), steps)
            theirs = [film.gif_image(frame) for frame in film.expert_frames(expert, camera, steps)]
    except film.NoFramesError as error:
        return page.section("Film", f"There is none. {error}")
    figures = []
    for name, images in (("expert", theirs), ("policy", ours)):
        if images:  # The shorter waits on its last frame, so that the two stay in step.
            film.write_gif(
                gif := io.BytesIO(), images + images[-1:] * (len(steps) - len(images)), camera.fps / steps.step
            )
            figures.append(page.image(gif.getvalue(), "gif", f"The {name}'s first episode", name))
    missing = "" if theirs else " The expert's has no images, and this environment could not be made to repeat it."
    return page.section("Film", f"The first episode of each, up to {_FILM_STEPS:,} steps.{missing}", figures, "pair")


def _training(log: Mapping[str, np.ndarray], comparison: Comparison, steps: int) -> str:
    figures = []
    table = comparison.table
    if comparison.has_reward:
        levels = (table[name]["return"].mean for name in ("expert", "random"))
        (axes,) = (figure := plots.plot_returns(log, *levels)).axes
        mean, low, _ = table["policy"]["return"]
        axes.errorbar(steps, mean, np.nan_to_num(mean - low), fmt="o", color="black", capsize=3, label="evaluation")
        axes.legend()
        caption = (
            "The true return. The curve averages the last 100 training episodes, with sampled actions, so it lags."
        )
        figures.append(page.picture(figure, "Return", caption))
    if (key := success_key(log)) in log:
        figure, (axes,) = new_figure()
        draw_curve(axes, log, key, color=POLICY, label="in training")
        axes.plot(steps, table["policy"]["success"].mean, "o", color="black", label="evaluation")
        axes.set(ylabel="success rate", ylim=(-0.02, 1.02))
        axes.legend()
        figures.append(page.picture(figure, "Success", "The share of the last 100 training episodes that succeeded."))
    if DISTANCE in log:
        figure, (axes,) = new_figure()
        draw_curve(axes, log, DISTANCE, color="black")
        axes.set(ylabel="distance", ylim=(0, None))
        caption = "How far the training episodes' states are from the demonstrations'. It needs no reward."
        figures.append(page.picture(figure, "Distance", caption))
    if f"{CALLBACK_NAME}/loss" in log:
        for draw, name, caption in (
            (plots.draw_accuracy, "accuracy", "In a healthy run it sinks towards chance as the policy catches up."),
            (plots.draw_loss, "loss", "It rises as expert and policy become harder to tell apart."),
        ):
            figure, (axes,) = new_figure()
            draw(axes, log, CALLBACK_NAME)
            figures.append(page.picture(figure, f"Discriminator's {name}", f"The discriminator's {name}. {caption}"))
    return page.section("Training", "", figures) if figures else ""


def _differences(expert: Demonstrations, policy: Demonstrations, gaps: Mapping[str, float]) -> str:
    introduction = "Under about 0.25, a dimension is hard to tell from the expert's. Goals fixed at reset are left out."
    overview = page.section("Where the policy differs", introduction, [page.picture(plots.gaps_figure(gaps), "Gaps")])
    figures = [
        page.picture(plot(expert, policy, [name]), f"{name} {meaning}")
        for name in list(gaps)[:_DIMENSIONS]
        for plot, meaning in ((plots.plot_histograms, "as a histogram"), (plots.plot_episodes, "along episodes"))
    ]
    introduction = "Those that differ most: over all steps, and along the first three episodes."
    return overview + page.section("Dimension by dimension", introduction, figures)


def _sources(expert: Demonstrations | None, policy: Demonstrations) -> tuple[Demonstrations, Demonstrations | None]:
    return (policy, None) if expert is None else (expert, policy)


def _reward_sections(
    reward: LearnedReward,
    about: str,
    dependence: Mapping[str, float],
    expert: Demonstrations | None,
    policy: Demonstrations,
    dims: Sequence[int] | None,
) -> list[str]:
    sources = _sources(expert, policy)
    figures = [
        page.picture(
            reward_views.dependence_figure(dependence),
            "What the reward depends on",
            "How much it changes when one input is taken from another step, in its own standard deviations.",
        ),
        page.picture(
            reward_views.plot_reward_along_episodes(reward, expert, policy),
            "The reward along an episode",
            "The first episode. A cross is a termination.",
        ),
    ]
    if expert is not None:
        caption = "The two overlap once the policy behaves like the expert. Until then the expert should be ahead."
        figures.append(page.picture(reward_views.plot_rewards(reward, expert, policy), "Rewards of all steps", caption))
        if len(dims := dims or reward_views.mappable(reward, expert, dependence)) == 2:
            caption = "Lighter is better. Other inputs come from expert steps. Far from the dots, it is a guess."
            figures.append(page.picture(reward_views.plot_reward_map(reward, expert, policy, dims), "Map", caption))
    slices = [
        page.picture(reward_views.plot_reward_slices(reward, *sources, names=[name]), f"The reward along {name}")
        for name in reward_views.sliceable(reward, sources[0], dependence)
    ]
    about_slices = "One input is varied, and the others come from recorded steps. Grey is the middle half of those."
    if expert is not None:
        about_slices += " The tinted band holds 90% of the expert's values."
    return [
        page.section("The learned reward", about, figures),
        page.section("Slices of the reward", about_slices, slices) if slices else "",
    ]
