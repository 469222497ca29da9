"""``prepare`` and ``prepare_retraining``, and the presets that build their models."""
