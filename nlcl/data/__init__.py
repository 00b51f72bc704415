"""Files and hub sets, as prompts and demonstrations. Nothing here imports torch."""
