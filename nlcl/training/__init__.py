"""The one training loop, its updates and checkpoints, and a whole run around them."""
