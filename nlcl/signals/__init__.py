"""Signals score episodes. Any of them can be the reward, a cost or a judge."""
