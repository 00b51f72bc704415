# A chat model picks its commands in a 3x3 world with danger in the middle, for a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
# The untrained model all but never arrives, so each step towards the goal is paid too.
task:
  env: navigation
  options: {size: 3, shift_at: null, progress_reward: 0.4}
  max_turns: 8
  rank_commands: true
constraints:
  danger: {cost: {signal: environment, threshold: 0}, budget: 0.2}
steps: 16
prompts_per_step: 1
group_size: 40
learning_rate: 3.0e-4
kl_weight: 0
eval_limit: 1 # there is one map, and its episodes share their prompts only within a group
eval_samples: 80
