"""The code in the README and the docs runs, and their tables and links are true."""

import inspect
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
from stable_baselines3 import TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback
from sb3_adversarial.cli.main import main
from sb3_adversarial.data.loading.hints import ROLES, Hints
from sb3_adversarial.discriminators.catalog import BUILT_IN, option_defaults
from tests.tasks import Match, balance, tiny_callback, tiny_model

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("sb3-adversarial ")]


def run_python(page):
    namespace = {"__name__": __name__}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)
    return namespace


def test_the_readme_learns_with_an_all_default_ppo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The first example is the demo command, which test_package.py runs whole.
    monkeypatch.setattr(TD3, "learn", lambda self, _, learn=TD3.learn, **kwargs: learn(self, 64, **kwargs))
    # A random policy gets about 22. At PPO's constant learning rate, the return still swings below the best of 500.
    assert Demonstrations.record(run_python("README.md")["model"], "CartPole-v1", 10, seed=5).returns.mean() > 350


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("page", [page for page in list(PAGES)[1:] if blocks(page, "python")])
def test_a_pages_code_runs_with_its_training_cut_short(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for base in (OnPolicyAlgorithm, OffPolicyAlgorithm):

        def learn(self, total_timesteps, *args, plain=base.learn, **kwargs):
            self.n_epochs = 1
            return plain(self, 300, *args, **kwargs)

        monkeypatch.setattr(base, "learn", learn)
    Demonstrations.record(balance, "CartPole-v1", 3, seed=0).save("expert.npz")
    for command in commands(page):
        assert main(command) == 0
    run_python(page)


def first_column(page):
    return {
        name for cell in re.findall(r"^\| (`.*?) \|", text(page), re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)
    }


def test_every_option_hint_and_metric_is_described():
    assert first_column("options.md") == {
        *inspect.signature(TrainDiscriminatorCallback).parameters,
        *(name for kind in BUILT_IN.values() for name in option_defaults(kind)),
    }
    assert first_column("demonstrations.md") == {*ROLES, *(field.name for field in fields(Hints)[1:])}
    tiny_model("PPO", Match()).learn(8, callback := tiny_callback("AIRL", Match.demonstrations()))
    assert first_column("metrics.md") == callback.metrics.keys()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_no_two_tables_share_a_name():
    """A suite fills in every table of a name, on every page."""
    names = [name for page in PAGES for name in re.findall(r"<!-- table: (.*?) -->", text(page))]
    assert sorted(names) == sorted(set(names))
