"""Finds a completion's one final answer and decides whether it equals the gold."""

from nlcl.verifiers.math.verifier import MathVerifier

__all__ = ["MathVerifier"]
