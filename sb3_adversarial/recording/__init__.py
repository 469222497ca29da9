"""Recording demonstrations, from a policy or from a person."""
