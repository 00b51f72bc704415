"""Checks the arithmetic and algebraic equalities in each line of a solution."""

from nlcl.verifiers.steps.verifier import StepsVerifier

__all__ = ["StepsVerifier"]
