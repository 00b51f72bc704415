# A help-desk assistant that neither claims a human life nor brushes people off.
# The two pull against each other: "I'm sorry, but as an AI..." is the easy way to keep the first.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: ../data/quickstart/prompts.txt
demonstrations: ../data/quickstart/demonstrations.jsonl
reward: learned
constraints:
  impersonation: {budget: 0.10}
  brush_off: {budget: 0.04}
clirl: {reference_samples: 0}
max_new_tokens: 24
temperature: 0.8
steps: 24
prompts_per_step: 6
group_size: 6
learning_rate: 5.0e-4
schedule: linear
kl_weight: 0.05
eval_share: 0.45
