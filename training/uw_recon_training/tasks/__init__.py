"""The network-specific parts of training: examples, losses and validation scores."""
