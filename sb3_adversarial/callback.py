"""A released import path."""

from sb3_adversarial.training.callback import TrainDiscriminatorCallback as TrainDiscriminatorCallback
