"""One answer from the progress bar, ``evaluate`` and ``report``; films; and reports on other kinds of runs."""

import base64
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from PIL import Image

from sb3_adversarial import Demonstrations
from sb3_adversarial.cli.main import main
from sb3_adversarial.evaluation.comparison import Comparison, over_runs
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.scores import Outcome
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.report import film, page
from sb3_adversarial.runs.environment import Environment
from sb3_adversarial.runs.evaluating import final_evaluation
from sb3_adversarial.runs.folder import RunFolder, save_model, write_settings
from sb3_adversarial.runs.progress import TrainingProgress
from sb3_adversarial.sb3.models import make_env
from sb3_adversarial.sb3.success_log import SUCCESS_SHARE, SuccessLog
from tests.tasks import Hook, Match, tiny_callback, tiny_model, weights

ENV = f"{__name__}:MeasuredWalk-v0"
FEW = ("--episodes", 4, "--no-clone")
QUICK = (*FEW, "--no-film")
SMALL = "--preset none --n-envs 2 --model-arg n_steps=16 --model-arg batch_size=32 --model-arg n_epochs=1 --steps 64"


class Walk(gym.Env):
    """Eight steps along a line, from a random start. It succeeds near 4, and draws its position as a column."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0, render_mode=None):
        self.pay, self.render_mode = pay, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.position, 0]), {}

    def step(self, action):
        self.position, self.time = self.position + float(action[0]), self.time + 1
        info = {"is_success": True} if abs(self.position - 4) < 0.5 else {}
        return np.float32([self.position, self.time]), -self.pay * abs(self.position - 4), False, self.time == 8, info

    def render(self):
        frame = np.zeros((15, 41, 3), np.uint8)
        frame[:, round(2 * self.position) + 20] = frame[self.time] = 255
        return frame


gym.register("MeasuredWalk-v0", Walk)


def walker(obs):
    return [4 - obs[0]]


def command(*arguments):
    return main([*map(str, arguments)])


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """Two runs that have cloned, and hardly trained."""
    folder = tmp_path_factory.mktemp("walk")
    expert = Demonstrations.record(walker, Walk(), 10, seed=3).with_names(["place", "clock"], ["stride"])
    expert.save(folder / "expert.npz")
    for seed in (0, 1):
        flags = ("--demos", folder / "expert.npz", "--out", folder / f"out/seed-{seed}", "--seed", seed, "--clone")
        assert command("train", "--env", ENV, *flags, *SMALL.split()) == 0
    return folder / "out"


@pytest.fixture
def run(seeds, tmp_path):
    return RunFolder(shutil.copytree(seeds / "seed-0", tmp_path / "run"))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Drawing is slow, so a figure stands in the page as its description and its labels."""

    def labels(figure, description, caption=""):
        axes = figure.axes[0]
        ticks = [tick.get_text() for tick in axes.get_yticklabels()] if axes.containers else []
        return page.paragraph(" | ".join([description, axes.get_xlabel(), axes.get_ylabel(), *ticks, caption]))

    def call(*arguments, status=0):
        capsys.readouterr()
        found, printed = command(*arguments), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "picture", labels)
    return call


def html(folder):
    return (Path(folder) / "report.html").read_text(encoding="utf-8")


def test_intervals_are_students_and_wilsons():
    assert Estimate.of([1, 2, 3]) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5))
    for count, t in ((6, 2.5706), (20, 2.0930)):  # n values of ±1 have a standard error of 1 / √(n − 1).
        assert Estimate.of([1, -1] * (count // 2)).high == pytest.approx(t / (count - 1) ** 0.5, rel=1e-3)
    assert Estimate.of_rate(np.ones(20, bool)) == pytest.approx((1, 20 / (20 + 1.96**2), 1), abs=1e-4)
    assert Estimate.of_rate(np.arange(10) < 5) == pytest.approx((0.5, 0.2366, 0.7634), abs=1e-4)
    assert Estimate.of([3]).to_data() == {"mean": 3, "interval": None}


def test_a_run_that_never_reports_a_success_counts_as_failing():
    flags = [np.array([True, True]), None]
    outcomes = [Outcome(np.zeros(2), np.ones(2), successes, np.nan, False) for successes in flags]
    pooled = over_runs([Comparison(Trial(2), {"policy": outcome, "random": outcome}) for outcome in outcomes])
    assert pooled["policy"]["success"] == (0.5, 0, 1)
    assert Estimate(-0.001, -0.5, 0.5).text(".2f") == "0.00 (-0.50 to 0.50)"


def test_a_trial_plays_the_same_episodes_however_many_environments_there_are():
    starts = np.array([Walk().reset(seed=50 + number)[0][0] for number in range(7)])
    for n_envs in (1, 3, 7):
        played = Trial(7, 50).play(lambda _: [0.5], make_env(ENV, {}, n_envs))
        assert sorted(played.transitions().obs[::8, 0]) == sorted(starts)
        assert 0 < played.successes.sum() == (np.abs(starts) < 0.5).sum() < 7


def test_random_play_keeps_to_the_action_masks(monkeypatch):
    monkeypatch.setattr(Match, "action_masks", lambda _: np.array([False, True]))
    assert Trial(3).play_randomly(make_env("Match-v0", {}, 2)).transitions().actions.tolist() == [1] * 30


def test_successes_are_recorded_selected_and_saved(tmp_path):
    for env in (Walk(), gym.make_vec("MeasuredWalk-v0", 2, vectorization_mode="sync")):
        played = Demonstrations.record(lambda _: [0.5], env, 8, seed=0)
        expected = (np.abs(played.transitions().obs[::8, 0]) < 0.5).tolist()
        played.select(slice(1, None)).save(tmp_path / "played.npz")
        assert Demonstrations.load(tmp_path / "played.npz").successes.tolist() == expected[1:]
    assert Match.demonstrations().successes is None


def test_train_evaluate_and_report_give_one_answer(cli, run):
    (model := run.model(run.environment().make())).ep_info_buffer.append({})
    line = final_evaluation(run, model)
    assert "gain over the clone: " in line
    assert cli("evaluate", run.path).splitlines()[0] == cli("report", run.path).splitlines()[0] == line
    returns = [Demonstrations.record(model, Walk(), 1, 10_000 + number).returns[0] for number in range(20)]
    assert line.startswith(f"return: {np.mean(returns):.1f} ± {np.std(returns):.1f} over 20 episodes (deterministic")
    assert f"<th>policy</th><td>{np.mean(returns):.1f}<" in html(run.path)
    assert "The policy is model.zip" in html(run.path) and "| success rate |" in html(run.path)
    assert "3 episodes (sampled" in cli("evaluate", run.path, "--stochastic", "--episodes", 3)


def test_the_bar_evaluates_on_the_way_and_changes_nothing(run):
    trained, bars = [], [TrainingProgress(192, 0, run), TrainingProgress(192)]
    for bar in bars:
        model = tiny_model("PPO", make_env(ENV, {}, 2), batch_size=4)
        trained.append(weights(model.learn(192, bar).policy))
    assert th.equal(*trained)
    assert bars[0].bar.postfix.endswith("(20 deterministic episodes, at step 160)")
    assert bars[1].bar.postfix.endswith("(last 20, sampled)")


def test_json_has_every_figure(cli, run):
    found = json.loads(cli("evaluate", run.path, "--json"), parse_constant=pytest.fail)
    assert (found["episodes"], found["deterministic"], found["scored_by"]) == (20, True, "return")
    policy, expert, random = (found[name]["return"]["mean"] for name in ("policy", "expert", "random"))
    assert expert == pytest.approx(run.demonstrations().returns.mean())
    assert found["policy"]["score"]["mean"] == pytest.approx((policy - random) / (expert - random))
    assert found["policy"]["return"]["interval"] == pytest.approx(Estimate.of(found["policy"]["returns"])[1:])
    assert found["expert"]["success"]["mean"] == found["clone"]["success"]["mean"] == 1
    paired = Estimate.of(np.subtract(found["policy"]["returns"], found["clone"]["returns"]))
    assert (found["verdict"], found["gain_over_clone"]) == ("expert", paired.to_data()) and paired.mean != 0
    assert found["random"]["success"]["mean"] < 0.3 and found["policy"]["length"]["mean"] == 8


def test_a_finished_run_is_judged_by_the_file_that_is_shipped(cli, run):
    def returns(*arguments):
        return json.loads(cli("evaluate", *arguments, "--json", *FEW))["policy"]["returns"]

    trained = returns(run.path)
    (other := tiny_model("PPO", make_env(ENV, {}))).num_timesteps = 64
    other.save(run.files.model)
    assert returns(run.path) == returns(run.files.model, "--env", ENV) != trained
    other.num_timesteps = 32  # As after a resumed run was stopped.
    other.save(run.files.model)
    assert returns(run.path) == trained
    run.files.model.write_bytes(b"cut off")
    with pytest.warns(UserWarning, match="model.zip is damaged"):
        assert run.model_file().parent.parent == run.files.checkpoints


def test_the_logged_success_counts_episodes_that_report_none():
    model = tiny_model("PPO", make_env(ENV, {}), n_steps=400, batch_size=400)
    flags = []
    note = Hook(
        step=lambda hook: flags.extend("is_success" in info for info in hook.locals["infos"] if "episode" in info)
    )
    logged = Hook(rollout_end=lambda hook: flags.append(hook.logger.name_to_value[SUCCESS_SHARE]))
    model.learn(400, [SuccessLog(), note, logged])
    assert 0 < flags[-1] == np.mean(flags[:-1]) < 1


def without_reward(run):
    Demonstrations.record(walker, Walk(pay=0), 10, seed=3).save(run.files.demonstrations)
    write_settings(run.path, replace(run.settings, env_arg={"pay": 0}))
    return RunFolder(run.path)


def test_with_no_reward_the_distance_gives_the_score(cli, run):
    run = without_reward(run)
    found = json.loads(cli("evaluate", run.path, "--json"))
    assert found["scored_by"] == "distance" and found["policy"]["return"] is None
    assert 0.9 < found["policy"]["score"]["mean"] < 1.1 and found["random"]["score"]["mean"] == 0
    text = cli("report", run.path, "--no-film")
    assert "It is working: it succeeds in 100%" in text and "true return" not in html(run.path)
    (model := run.model(run.environment().make())).ep_info_buffer.append({})
    assert text.startswith(final_evaluation(run, model)) and text.startswith("distance: ")


def gif_frames(source):
    with Image.open(source) as gif:
        return [np.array(gif.seek(number) or gif.convert("L")) for number in range(gif.n_frames)]


def positions(frames):
    return [(np.argmax(frame[-1]) - 20) / 2 for frame in frames]


def test_a_film_shows_the_evaluations_episodes_and_overwrites_nothing(cli, run):
    cli("evaluate", run.path, "--video", "walk.gif", "--episodes", 1)
    played = Demonstrations.record(run.model(run.environment().make()), Walk(), 1, 10_000).transitions().obs[:, 0]
    assert positions(gif_frames("walk.gif")) == (np.round(2 * played) / 2).tolist()
    assert "already exists" in cli("evaluate", run.path, "--video", "walk.gif", status=1)


@pytest.mark.parametrize("name", [None, "walk.webm"])
def test_a_video_has_a_frame_for_each_step_of_three_episodes(cli, run, name):
    av = pytest.importorskip("av")
    json.loads(cli("evaluate", run.path, "--json", *FEW, "--video", *[name] * bool(name)))
    with av.open(name or str(run.path / "policy.mp4")) as video:
        assert [frame.time for frame in video.decode()] == pytest.approx(np.arange(24) / 10)


def test_the_report_replays_the_expert_and_names_the_dimensions(cli, run):
    (run.path / "fitted_reward.zip").unlink()
    cli("report", run.path, "--episodes", 2)
    source = re.search(r'alt="The expert[^"]*" src="data:image/gif;base64,([^"]*)', html(run.path))[1]
    recorded = run.demonstrations().transitions().obs[:8, 0]
    assert positions(gif_frames(io.BytesIO(base64.b64decode(source)))) == (np.round(2 * recorded) / 2).tolist()
    assert "The reward along place" in html(run.path) and "stride as a histogram" in html(run.path)
    assert "obs[" not in html(run.path) and "latest reward" in html(run.path)


def test_an_expert_that_cannot_be_repeated_is_not_made_up():
    with film.Camera(Environment(ENV, {})) as camera:
        assert not film.expert_frames(Demonstrations.record(walker, Walk(), 1, seed=777), camera, range(8))
    with pytest.raises(film.NoFramesError, match="neither"):
        film.Camera(Environment("tests.tasks:Match-v0", {}))


def test_an_expert_is_filmed_from_its_states_where_they_can_be_set():
    pytest.importorskip("pygame")
    expert = Demonstrations.record(lambda _: 1, "CartPole-v1", 1, seed=777)
    with film.Camera(Environment("CartPole-v1", {})) as camera:
        filmed = []
        film.film_policy(lambda _: 1, camera, Trial(1, 777), filmed.append, range(0, 8, 7))
        found = film.expert_frames(expert, camera, range(0, 8, 7))
    assert len(found) == 2 and (found[1] != filmed[1]).mean() < 1e-4 < (found[1] != filmed[0]).mean()


def test_the_reward_views_show_the_fitted_reward(cli, run):
    callback = tiny_callback("GAIL", run.demonstrations(), discriminator_kwargs={"inputs": ["obs"], "features": [1]})
    tiny_model("PPO", make_env(ENV, {})).learn(8, callback)
    callback.reward.save(run.path / "fitted_reward.zip")
    cli("report", run.path, *QUICK, "--obs-names", "x,t")
    assert "This is fitted_reward.zip" in html(run.path)
    assert re.findall(r"The reward along (\w+) \|", html(run.path)) == ["t"]


@pytest.mark.parametrize("works", [True, False])
def test_a_retrained_run_is_reported_without_a_discriminator(cli, run, works):
    shutil.rmtree(run.files.checkpoints)
    (run.path / "logs/001/progress.csv").write_text("time/total_timesteps,rollout/ep_rew_mean\n32,-30\n64,-20\n")
    write_settings(run.path, replace(run.settings, retrained_from="runs/first"))
    if not works:
        save_model(tiny_model("PPO", make_env(ENV, {})), run.path)
    assert ("It is working" if works else "not there yet") in cli("report", run.path, *QUICK)
    before_settings, advice = html(run.path).split("<h2>Settings")[0], html(run.path).split("What to try next")[1]
    assert "A fresh policy" in before_settings and "runs/first" in before_settings
    assert not re.search("iscriminator|--resume|gradient_", before_settings + advice)


@pytest.mark.parametrize(("form", "kind"), [("dict", "whole"), ("image", "whole"), ("dict", "part"), ("dict", "ends")])
def test_reports_on_other_observations(cli, form, kind):
    expert, flags = Match.demonstrations(form=form).select(slice(4)), []
    steps = expert.transitions()
    if kind == "part":
        expert = Demonstrations.from_arrays({"target": steps.obs["target"]}, episode_starts=np.arange(40) % 10 == 0)
        flags = ["--discriminator-arg", 'obs_keys=["target"]', "--discriminator-arg", 'inputs=["obs"]']
    elif kind == "ends":
        expert = Demonstrations.from_arrays(steps.obs, steps.actions)
    expert.save("expert.npz")
    flags += ["--env", "tests.tasks:Match-v0", "--env-arg", f"form={form}", "--callback-arg", "gradient_steps=1"]
    cli("train", "--demos", "expert.npz", "--out", "run", *flags, "--callback-arg", "batch_size=8", *SMALL.split())
    cli("report", "run", "--episodes", 2, "--no-clone")
    assert html("run").count("data:image/gif") == (2 if form == "image" else 0)
    assert ("| obs |" if form == "image" else "The reward along obs[&#x27;target&#x27;][0]") in html("run")


def test_several_runs_get_intervals_over_runs(cli, seeds):
    out = shutil.copytree(seeds, Path("out"))
    (group,) = json.loads(cli("report", out, "--json", *FEW))["groups"]
    means = [
        json.loads(cli("evaluate", path, "--json", *FEW))["policy"]["return"]["mean"] for path in sorted(out.glob("s*"))
    ]
    half = 12.7062 * abs(means[0] - means[1]) / 2
    assert half > 0 and group["policy"]["return"]["interval"] == pytest.approx(np.mean(means) + np.array([-half, half]))
    assert (group["verdict"], group["gain_over_clone"]) == ("expert", None)
    together = html(out)
    assert "Runs that reach 0.9: 2 of 2" in cli("report", out / "seed-0", out / "seed-1", out / "seed-1", *FEW)
    assert html(out) == together and "<th>seed-1</th>" in together
    assert "holds several runs" in cli("evaluate", out, status=1)
    (out / "report.html").write_text("mine")
    assert "already exists" in cli("report", out, status=1) and html(out) == "mine"


@pytest.mark.filterwarnings("default::UserWarning")
def test_runs_with_other_settings_are_not_pooled_and_unfinished_ones_are_named(cli, seeds):
    out = shutil.copytree(seeds, Path("out"))
    write_settings(out / "seed-1", settings := replace(RunFolder(out / "seed-1").settings, steps=99))
    write_settings(out / "seed-2", settings)
    assert [group["label"] for group in json.loads(cli("report", out, "--json", *FEW))["groups"]] == [
        "steps 64",
        "steps 99",
    ]
    assert "seed-2 is left out" in html(out)
