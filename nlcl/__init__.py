"""Align language models under explicit constraints."""
