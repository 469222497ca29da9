"""What the callbacks of one ``learn()`` share: one learner, one policy update, and one set of checkpoint files."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_adversarial.adversarial.callback_file import save_callback
from sb3_adversarial.adversarial.checkpoints import callback_file, reward_file
from sb3_adversarial.adversarial.state import CallbackState
from sb3_adversarial.sb3.checks.support import require_no_parallel_training
from sb3_adversarial.sb3.learners import learner_class
from sb3_adversarial.sb3.learners.base import Needs, UpdateTerm
from sb3_adversarial.sb3.saving import save_learner
from sb3_adversarial.sb3.zoo import zoo_folder

_KEY = "sb3_adversarial_team"


class Team:
    def __init__(self, model: BaseAlgorithm, learn_locals: dict[str, Any]):
        require_no_parallel_training(learn_locals)
        self.learner = learner_class(model)(model)
        self.members: dict[str, CallbackState] = {}
        self._zoo_folder = zoo_folder(self.learner.model.get_env(), learn_locals)
        self._terms: dict[str, UpdateTerm] = {}
        self._saved_at: dict[str, int] = {}

    @classmethod
    def of(cls, model: BaseAlgorithm, learn_locals: dict[str, Any]) -> "Team":
        """All callbacks of one ``learn()`` get the same ``locals``, which makes it the place for what they share."""
        if _KEY not in learn_locals:
            learn_locals[_KEY] = cls(model, learn_locals)
        return learn_locals[_KEY]

    def join(self, state: CallbackState, needs: Needs) -> None:
        if (name := state.settings.name) in self.members:
            raise ValueError(f"Two TrainDiscriminatorCallbacks are named {name!r}. Give each its own name=...")
        self.learner.accept(needs)
        self.members[name] = state

    def relabel(self, name: str, term: UpdateTerm) -> None:
        """Collects the callbacks' terms, and relabels when the last one arrives."""
        self._terms[name] = term
        if len(self._terms) == len(self.members):
            # Sorted, because a sum of floats depends on its order.
            self.learner.relabel([self._terms.pop(name) for name in sorted(self.members)])

    def note_updates(self) -> None:
        for state in self.members.values():
            state.model_updates = self.learner.n_updates

    def write_checkpoint(self, state: CallbackState) -> None:
        save_path = state.settings.save_path
        steps = self.learner.model.num_timesteps
        state.checkpoints.steps_at_last_save = state.adversary.steps_seen
        # A set holds every callback, so those that share a folder need only one.
        if save_path is not None and self._saved_at.get(save_path) != steps:
            state.checkpoints.write(save_path, self._save_into)
            self._saved_at[save_path] = steps

    def finish(self) -> None:
        self.learner.after_update()
        self.note_updates()
        if self._zoo_folder is not None:
            for name, state in self.members.items():  # After Ctrl-C, RL Zoo calls only the first callback.
                state.reward().save(self._zoo_folder / reward_file(name))

    def _save_into(self, folder: Path) -> None:
        save_learner(self.learner.model, folder)
        for name, state in self.members.items():
            save_callback(folder / callback_file(name), state)
            state.reward().save(folder / reward_file(name))
