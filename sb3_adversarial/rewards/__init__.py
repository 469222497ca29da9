"""Learned rewards: their models and files, fitting one, wrappers that use one, and distances between them."""
