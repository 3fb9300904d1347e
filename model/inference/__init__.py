"""Transcribe audio with a trained model, in batches or as a stream."""
