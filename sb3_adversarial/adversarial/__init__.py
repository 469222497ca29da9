"""The callback: a round's steps, the policy's negatives, and checkpoints."""
