"""Run folders, their settings and YAML, ``train``, sets of seeds, and executors."""
