"""The stages of a run (prep, train, export, evaluate) and their order."""
