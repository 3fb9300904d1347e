"""`triveni lm`: estimate a word n-gram language model from a run's text, and tune its weights."""
