"""A progress bar with the true return. SB3's own needs rich, and shows no return."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm


class TrainingProgress(BaseCallback):
    def __init__(self, total_steps: int, done_steps: int = 0):
        super().__init__()
        self._total = total_steps
        self.bar = tqdm(desc="Training", total=total_steps, initial=done_steps, unit="step", mininterval=0.5)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if episodes := list(self.model.ep_info_buffer or ())[-20:]:
            self.bar.set_postfix_str(f"true return {np.mean([episode['r'] for episode in episodes]):.1f}", False)
        self.bar.update(min(self.num_timesteps, self._total) - self.bar.n)

    def _on_training_end(self) -> None:
        self.bar.close()
