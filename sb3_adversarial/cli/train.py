"""``sb3-adversarial train``"""

from argparse import BooleanOptionalAction, Namespace
from pathlib import Path

from sb3_adversarial.cli.parser import HINT, Parser, positive
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.runs.configuration import GROUPS, OPTIONS
from sb3_adversarial.runs.executor import EXECUTORS
from sb3_adversarial.runs.launch import train
from sb3_adversarial.runs.settings import AUTO, DEFAULT_PRESET, NO_PRESET, RunSettings
from sb3_adversarial.sb3.models import ALGORITHMS, VEC_ENVS


def _count(text: str) -> str | int:
    return AUTO if text.lower() == AUTO else positive(text)


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="these flags as YAML; those given here override it")
    parser.add_env()
    parser.add_argument("--demos", metavar="FILE", help="demonstrations in any supported format")
    parser.add_argument("--out", "--output", "-o", type=Path, metavar="RUN", help="a new folder; default: under runs/")
    parser.add_argument("--resume", nargs="?", const=True, type=Path, metavar="RUN", help="go on with a stopped run")
    parser.add_argument("--from", dest="from_run", metavar="RUN", help="start from what clone made, and its demos")
    parser.add_argument("--steps", type=positive, help=f"environment steps in all; default: {RunSettings.steps}")
    presets = f"a tuned learner, or {NO_PRESET} for a plain model; default: {DEFAULT_PRESET}, the quickest"
    parser.add_argument("--preset", type=str.lower, choices=[*PRESETS, NO_PRESET], help=presets)
    algorithms = f"{', '.join(ALGORITHMS)}; default: the preset's; any other runs with no preset"
    parser.add_argument("--algo", type=str.upper, choices=ALGORITHMS, metavar="NAME", help=algorithms)
    parser.add_argument("--stop-distance", type=float, help="stop once the policy is this near the demonstrations")
    parser.add_argument("--discriminator", metavar="NAME", help="AIRL, GAIL, or another; default: GAIL")
    behaviours = "find the behaviours in the demonstrations, or N of them, and train one policy for all"
    parser.add_argument("--contexts", nargs="?", const=AUTO, type=_count, metavar="N", help=behaviours)
    parser.add_argument("--context-size", type=positive, help="the same with continuous contexts, of so many numbers")
    parser.add_argument("--n-envs", type=positive, help="default: the preset's, or the algorithm's")
    parser.add_argument("--normalize", action=BooleanOptionalAction, help="standardise the policy's observations")
    parser.add_argument("--clone", action=BooleanOptionalAction, help="start from behaviour cloning, as presets do")
    play = "end with up to 20,000 partly random steps, to fit the reward; default: yes"
    parser.add_argument("--play", action=BooleanOptionalAction, help=play)
    parser.add_argument(
        "--save-freq", type=positive, help=f"steps between checkpoints; default: {RunSettings.save_freq}"
    )
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument("--seeds", type=positive, metavar="N", help="train N runs, from --seed up, into RUN/seed-0...")
    parser.add_argument("--jobs", type=positive, help="seeds at a time; default: one a core, and on Slurm all")
    parser.add_argument("--executor", type=str.lower, choices=EXECUTORS, help="where they run; default: local")
    parser.add_pairs("--executor-arg", "a parameter for submitit, such as slurm_partition=cpu or mem_gb=8")
    vec_envs = "subproc gives each environment a process, for slow simulators; default: dummy"
    parser.add_argument("--vec-env", type=str.lower, choices=VEC_ENVS, help=vec_envs)
    parser.add_argument("--threads", type=positive, help="torch's; default: 1 in a job, or for a preset without images")
    parser.add_cameras()
    parser.add_pairs("--hint", HINT)
    parser.add_pairs("--model-arg", "an argument for the SB3 model, such as gamma=0.97")
    parser.add_pairs("--callback-arg", "an argument for the callback, such as gradient_steps=20")
    parser.add_pairs("--discriminator-arg", "an argument for the discriminator, such as inputs='[\"obs\"]'")


def run(arguments: Namespace) -> None:
    """Imitate demonstrations, into a run folder. Ctrl-C saves, and --resume goes on."""
    given = {name: value for name in OPTIONS if (value := getattr(arguments, name)) is not None}
    pairs = {name: dict(value) for name, value in given.items() if name in GROUPS}
    train(arguments.config, **given | pairs)
