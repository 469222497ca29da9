"""Turns results into the Markdown tables that stand in the docs."""

import re
from collections import defaultdict

import numpy as np


def by_experiment(results, prefix):
    """The results under ``prefix``, grouped by their name without the seed."""
    groups = defaultdict(list)
    for name, result in results.items():
        if name.startswith(prefix):
            groups[name.removeprefix(prefix).rpartition("-")[0]].append(result)
    return dict(groups)


def score(returns, run):
    """0 for the run's random policy, and 1 for its expert."""
    return (np.array(returns) - run["random_return"]) / (run["expert_return"] - run["random_return"])


def scores_of(runs, key="return"):
    return np.array([score(run[key], run) for run in runs])


def spread(values, digits=2):
    """Mean ± sample standard deviation."""
    deviation = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation}"


def each(values, digits=2):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def fill_in(text, tables):
    """Replace what stands between ``<!-- table: NAME -->`` and ``<!-- end -->``."""

    def block(match):
        return f"<!-- table: {match[1]} -->\n{tables[match[1]]}\n<!-- end -->" if match[1] in tables else match[0]

    return re.sub(r"<!-- table: ([\w-]+) -->\n.*?<!-- end -->", block, text, flags=re.DOTALL)
