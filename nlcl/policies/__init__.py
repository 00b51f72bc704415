"""Policies sample actions and give their log-probabilities."""
