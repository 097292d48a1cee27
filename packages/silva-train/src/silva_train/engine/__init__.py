"""The Lightning training loop, shared by every task and by users' own models."""
