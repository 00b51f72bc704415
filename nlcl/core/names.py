"""Words with a fixed meaning in recipes and stored files."""

from typing import Final

LEARNED = "learned"
DEFAULT_HEAD, STEP_HEAD = "cost", "step_error"
CLEAN, EACH, PERSON = "clean", "each", "person"
ENVIRONMENT = "environment"
TABLE: Final = "table"
ENCODER = "distilbert/distilbert-base-uncased"
RULE, FACTS, HUB, HEADS, LLM = "rule:", "facts:", "hub:", "heads:", "llm:"
LM: Final = "lm"


IN_MEMORY = "<in memory>"  # stands in a stored recipe for an object that came from Python
ENDPOINT = "endpoint:"

VERSION = "0.2.0"  # here, so that a tree runs without being installed
