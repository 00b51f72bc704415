# GRPO with the code verifier: one-line Python functions that combine two facts about a list. For a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
chat: false
warm_start: ../data/skills/one_liners.py:format_examples
warm_start_epochs: 2
prompts: ../data/skills/one_liners.py:problems
reward: code
max_new_tokens: 22
steps: 20
learning_rate: 4.0e-4
kl_weight: 0
eval_share: 0.3
