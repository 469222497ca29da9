"""Logs the share of training episodes that succeed."""

from collections import deque

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

SUCCESS_SHARE = "rollout/success_share"
_WINDOW = 100


class SuccessLog(BaseCallback):
    """SB3's ``success_rate`` skips episodes without ``is_success``, so it is 1 where only successes set that key."""

    def __init__(self) -> None:
        super().__init__()
        self._flags: deque[bool] = deque(maxlen=_WINDOW)
        self._is_reported = False

    def _on_step(self) -> bool:
        for index in np.flatnonzero(self.locals["dones"]):
            flag = self.locals["infos"][index].get("is_success")
            self._is_reported |= flag is not None
            self._flags.append(flag is not None and bool(np.all(flag)))
            if self._is_reported:
                self.logger.record(SUCCESS_SHARE, sum(self._flags) / len(self._flags))
        return True
