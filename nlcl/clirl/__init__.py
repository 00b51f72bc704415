"""Constraint learning by inverse reinforcement learning: reward and cost heads on one encoder."""
