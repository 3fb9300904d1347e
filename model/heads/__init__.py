"""The trainable modules."""
