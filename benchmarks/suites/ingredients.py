"""The off-policy preset's ingredients, put in or taken out one at a time, on tuning seeds and tuning episodes."""

import numpy as np

from benchmarks import preset_runs
from benchmarks.runner import Job
from benchmarks.scripted import PILOTED
from benchmarks.tables import by_experiment, each, markdown, score, scores_of

FIRST_SEED = 50

#: The environment, the episodes, the first of them, the steps, and the seeds. Short runs show which variant is slower.
TASKS = {
    "HalfCheetah-20k": ("HalfCheetah-v5", 1, 20, 20_000, 1),
    "Lander-15k": (PILOTED, 20, 500, 15_000, 3),
    "Ant-15k": ("Ant-v5", 1, 10, 15_000, 3),
    "Hopper-25k": ("Hopper-v5", 1, 7, 25_000, 3),
    "Humanoid-30k": ("Humanoid-v5", 5, 0, 30_000, 2),
}
CHEETAH, LANDER, ANT, HOPPER, HUMANOID = TASKS
#: To evaluate on, where a few crashes or falls decide the score.
_EPISODES = {LANDER: 50, HUMANOID: 40}
UNBOUNDED = {"discriminator_kwargs": {"reward": "logit"}, "absorbing": True, "ending_weight": 0}
_CONSTANT = {"model_kwargs": {"learning_rate": 3e-4}, "callback_kwargs": {"action_noise": None}}
_TWIN = {"n_critics": 2}
_DYNAMICS = {"dynamics_arch": [128, 128]}
#: These get three seeds on HalfCheetah too.
_ADDITIONS = ("all", "second-critic", "dynamics", "both", "anchor")


def _policy(**policy_kwargs):
    return {"model_kwargs": {"policy_kwargs": policy_kwargs}}


#: A label, the arguments of ``prepare`` that it changes, and the tasks on which it is tried.
VARIANTS = {
    "all": ("**One critic, and no dynamics model**", {}, TASKS),
    "second-critic": ("With a second critic", _policy(**_TWIN), [CHEETAH]),
    "dynamics": ("With a dynamics model", _policy(**_DYNAMICS), [CHEETAH, HOPPER]),
    "both": ("With both: the preset", _policy(**_TWIN, **_DYNAMICS), [CHEETAH, HOPPER]),
    "no-neighbors": (
        "No nearest-neighbour term",
        {"callback_kwargs": {"neighbor_weight": 0, "reward_weight": 1}},
        [CHEETAH, LANDER, HOPPER],
    ),
    "no-discriminator": (
        "No discriminator",
        {"callback_kwargs": {"neighbor_weight": 1, "reward_weight": 0}},
        [CHEETAH, LANDER, HOPPER],
    ),
    "unbounded": (
        "The logit and the absorbing state, in place of D and the endings",
        {"callback_kwargs": UNBOUNDED},
        [CHEETAH, LANDER, HOPPER],
    ),
    "no-endings": ("No value for endings", {"callback_kwargs": {"ending_weight": 0}}, [LANDER]),
    "no-penalty": (
        "No gradient penalty",
        {"callback_kwargs": {"discriminator_kwargs": {"gradient_penalty": 0}}},
        [HOPPER],
    ),
    "no-expert-rows": ("No expert rows in the batches", {"callback_kwargs": {"expert_share": 0}}, [CHEETAH, HOPPER]),
    "no-cloning-term": ("No cloning term", {"callback_kwargs": {"cloning_weight": 0}}, [CHEETAH, LANDER]),
    "no-average": ("No average of the actor", _policy(averaged_steps=1), [CHEETAH]),
    "no-input-noise": ("No noise on the actor's inputs", _policy(input_noise=0), [CHEETAH, HOPPER]),
    "no-proximal-term": ("No proximal term", _policy(proximal_weight=0), [ANT]),
    "constant": ("Constant noise and learning rate", _CONSTANT, [HOPPER]),
    "no-layer-norm": ("No layer norm in the actor", _policy(actor_layer_norm=False), [HOPPER]),
    "anchor": ("With an anchor", _policy(anchor_weight=0.3), [CHEETAH, LANDER, ANT, HOPPER]),
    "no-anchor": ("No anchor", _policy(anchor_weight=0), [HUMANOID]),
    "squashed": ("A squashed output, in place of the clipped one", _policy(clips_actions=False), [HUMANOID]),
    "relu": ("ReLU in the actor, in place of tanh", _policy(actor_activation_fn=None), [HUMANOID]),
    "input-noise": ("Input noise of 0.1, in place of 0.03", _policy(input_noise=0.1), [HUMANOID]),
}


def jobs():
    for name, (_, overrides, tasks) in VARIANTS.items():
        for task in tasks:
            env, count, first, steps, seeds = TASKS[task]
            settings = {"env": env, "preset": "off-policy", "discriminator": "GAIL", "demonstrations": count}
            settings |= {"first": first, "steps": steps, "episodes": _EPISODES.get(task, 10), **overrides}
            n_seeds = 3 if name in _ADDITIONS and task == CHEETAH else seeds
            for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
                yield Job(f"ingredients/{name}/{task}-{seed}", preset_runs.train_with_plain_critic, settings, seed)


def _cell(runs):
    if not runs:
        return ""
    in_training = np.mean([score(run["curve"]["return"], run).mean() for run in runs])
    return f"{each(scores_of(runs))} ({in_training:.2f})"


def ablation_table(results, prefix, variants, tasks):
    groups = by_experiment(results, prefix)
    rows = [
        [label, *(_cell(groups.get(f"{name}/{task}")) for task in tasks)] for name, (label, _, _) in variants.items()
    ]
    return markdown(["Variant", *tasks], rows)


def report(results, figures):
    return {"ingredients": ablation_table(results, "ingredients/", VARIANTS, TASKS)}
