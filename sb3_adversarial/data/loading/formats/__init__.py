"""Layouts that say more than the names of their columns do."""
