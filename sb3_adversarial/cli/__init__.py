"""The ``sb3-adversarial`` command."""
