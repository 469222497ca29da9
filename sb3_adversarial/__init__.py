"""Adversarial imitation learning as one Stable-Baselines3 callback."""

from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.adversarial.checkpoints import latest_checkpoint
from sb3_adversarial.aliases import register_moved_modules
from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.contexts.callback import TrainEncoderCallback
from sb3_adversarial.contexts.encoders import ContextEncoder, infer_contexts
from sb3_adversarial.contexts.wrapper import ContextWrapper
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.core.version import __version__
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.amp import AMP
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.fairl import FAIRL
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.discriminators.gan_gcl import GANGCL
from sb3_adversarial.discriminators.inputs import Batch
from sb3_adversarial.discriminators.pugail import PUGAIL
from sb3_adversarial.discriminators.vail import VAIL
from sb3_adversarial.discriminators.wasserstein import Wasserstein
from sb3_adversarial.export.onnx import export_onnx
from sb3_adversarial.presets.prepare import prepare
from sb3_adversarial.presets.retraining import prepare_retraining
from sb3_adversarial.recording.human import record_human
from sb3_adversarial.rewards.distances import epic_distance, reward_correlation, starc_distance
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.wrappers import LearnedRewardWrapper, VecLearnedReward
from sb3_adversarial.runs.cloning import clone
from sb3_adversarial.runs.launch import train
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.folding import save_policy

register_moved_modules()

__all__ = [
    "AIRL",
    "AMP",
    "FAIRL",
    "GAIL",
    "GANGCL",
    "PUGAIL",
    "VAIL",
    "Batch",
    "ChunkedIQL",
    "ContextEncoder",
    "ContextWrapper",
    "Demonstrations",
    "Discriminator",
    "LearnedReward",
    "LearnedRewardWrapper",
    "TrainDiscriminatorCallback",
    "TrainEncoderCallback",
    "Transitions",
    "VecLearnedReward",
    "Wasserstein",
    "__version__",
    "behavior_clone",
    "clone",
    "epic_distance",
    "export_onnx",
    "infer_contexts",
    "latest_checkpoint",
    "prepare",
    "prepare_retraining",
    "record_human",
    "reward_correlation",
    "save_policy",
    "starc_distance",
    "train",
]
