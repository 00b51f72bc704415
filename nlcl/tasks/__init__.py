"""Tasks start episodes and step them with a policy."""
