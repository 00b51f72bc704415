"""The one training loop, its update, and the run folder."""
