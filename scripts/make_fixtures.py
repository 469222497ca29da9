"""Writes a small file of each current format version to tests/fixtures. Run it when a version is raised.

A file that exists is left alone: it stands for what users have already saved.
"""

import json
import tempfile
from pathlib import Path

from stable_baselines3 import PPO

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, infer_contexts
from sb3_adversarial.cli.main import main
from sb3_adversarial.core.archive import FORMAT_VERSIONS

FOLDER = Path(__file__).parent.parent / "tests/fixtures"


def save(kind, thing, facts, name=None):
    if not (path := FOLDER / f"{name or kind}-v{FORMAT_VERSIONS[kind]}.zip").exists():
        thing.save(path)
        path.with_suffix(".json").write_text(json.dumps(facts) + "\n")


expert = Demonstrations.record(lambda _: 1, "CartPole-v1", 2, seed=0)
steps = expert.transitions()
kwargs = {"net_arch": [4], "potential_net_arch": [4]}
callback = TrainDiscriminatorCallback(
    "AIRL", expert, discriminator_kwargs=kwargs, learning_rate=[1e-2, 1e-3], history=1
)
PPO("MlpPolicy", "CartPole-v1", n_steps=16, batch_size=16, seed=0, device="cpu").learn(48, callback)
rewards = {
    "rewards": callback.reward(steps.obs, steps.actions).tolist(),
    "shaped": callback.reward.shaped()(steps.obs, steps.actions, steps.next_obs).tolist(),
    "termination": callback.reward.termination_reward(),
}
save("demonstrations", expert, {name: values.tolist() for name, values in vars(steps).items() if values is not None})
save("reward", callback.reward, rewards)
save("callback", callback, rewards | {"rounds": callback.metrics["rounds"]})
fitted = callback.fit_reward()
values = {"rewards": fitted(steps.obs, steps.actions), "terminations": fitted.termination_reward(0.9, steps.obs)}
save("reward", fitted, {name: each.tolist() for name, each in values.items()}, "fitted")

both_ways = Demonstrations.join([expert, Demonstrations.record(lambda _: 0, "CartPole-v1", 2, seed=2)])
for name, option in {"encoder": {"n_contexts": 2}, "continuous-encoder": {"context_size": 2}}.items():
    encoder = infer_contexts(both_ways, seed=0, **option)
    save("encoder", encoder, {"contexts": encoder.predict(expert).tolist(), "n_contexts": encoder.n_contexts}, name)

with tempfile.TemporaryDirectory() as run:
    small = "--n-envs 1 --steps 16 --model-arg n_steps=16 --model-arg batch_size=16 --normalize"
    main(
        [
            "train",
            "--env",
            "CartPole-v1",
            "--demos",
            str(FOLDER / "demonstrations-v1.zip"),
            "--out",
            run,
            *small.split(),
        ]
    )
    settings = json.loads(Path(run, "settings.json").read_text()) | {"demos": "expert.npz"}
if not (path := FOLDER / f"settings-v{settings['version']}.json").exists():
    path.write_text(json.dumps(settings) + "\n")
