"""Generate HTML and Markdown reports of training curves and evaluation results."""
