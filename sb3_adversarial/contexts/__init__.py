"""Several behaviours in one policy: labels, encoders that infer them, and the wrapper that shows them."""
