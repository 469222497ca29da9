"""Errors that callers may want to tell apart."""


class NotFiniteError(FloatingPointError, ValueError):
    """Training met NaN or infinity. It is a ValueError too, because RL Zoo then prunes the trial, not the study."""
