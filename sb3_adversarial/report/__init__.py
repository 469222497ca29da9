"""Evaluation, diagnosis, plots and the HTML report."""
