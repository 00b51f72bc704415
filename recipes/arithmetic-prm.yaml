# Process rewards on sums of four steps, for a CPU. process_reward=null makes it an outcome-only run.
model: HuggingFaceTB/SmolLM2-135M-Instruct
chat: false
warm_start:
  path: ../data/skills/running_totals.py:problems
  options: {count: 128, seed: 1}
warm_start_epochs: 1
prompts: ../data/skills/running_totals.py:problems
reward: math
process_reward: steps
max_new_tokens: 48
steps: 12
kl_weight: 0
eval_limit: 150
