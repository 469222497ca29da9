"""A released import path."""

from sb3_adversarial.learners.cloning import behavior_clone as behavior_clone
