"""From a recipe to scored episodes: what training and evaluation share."""
