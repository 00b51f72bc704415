"""Checks each line of a propositional or linear-arithmetic derivation with z3."""

from nlcl.verifiers.logic.verifier import LogicVerifier

__all__ = ["LogicVerifier"]
