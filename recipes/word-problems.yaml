# GRPO with the math verifier: picking the numbers and the operation in a one-step word problem. For a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
chat: false
warm_start: ../data/skills/word_problems.py:format_examples
warm_start_epochs: 2
prompts: ../data/skills/word_problems.py:problems
reward: math
max_new_tokens: 14
steps: 24
learning_rate: 4.0e-4
kl_weight: 0
eval_limit: 200
