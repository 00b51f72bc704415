"""Risk, multipliers and advantages. Nothing here knows of models, files or processes."""
