"""Error rates of hypotheses against references, and their confidence intervals."""
