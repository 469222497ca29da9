"""The report's figures, as functions that return a matplotlib ``Figure``. They need the ``plot`` extra."""

from sb3_adversarial.report.dimensions import dimension_gaps
from sb3_adversarial.report.plots import (
    plot_dimension_gaps,
    plot_discriminator,
    plot_episodes,
    plot_histograms,
    plot_returns,
)
from sb3_adversarial.report.reward_views import (
    plot_reward_along_episodes,
    plot_reward_dependence,
    plot_reward_map,
    plot_reward_slices,
    plot_rewards,
    reward_dependence,
)

__all__ = [
    "dimension_gaps",
    "plot_dimension_gaps",
    "plot_discriminator",
    "plot_episodes",
    "plot_histograms",
    "plot_returns",
    "plot_reward_along_episodes",
    "plot_reward_dependence",
    "plot_reward_map",
    "plot_reward_slices",
    "plot_rewards",
    "reward_dependence",
]
