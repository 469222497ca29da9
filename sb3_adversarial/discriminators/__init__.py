"""Discriminators and their training: plain torch, no SB3 models."""
