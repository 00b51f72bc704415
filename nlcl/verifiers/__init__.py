"""Deterministic verifiers. Nothing in this package imports torch."""
