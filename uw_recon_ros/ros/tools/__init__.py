"""Clients of the node: the bag player, and the client for the demo, benchmarks and tests."""
