"""Several behaviours in one policy: context labels, and the wrapper that shows them to it."""
