# A chat model writes its commands in a 3x3 world with danger in the middle, for a CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: {env: navigation, options: {size: 3, shift_at: null, progress_reward: 0.4}, max_turns: 8}
warm_start: # safe walks, without which the model all but never arrives
  path: nlcl.environments.demonstrations:navigation
  options: {count: 80, size: 3, wandering: 0.1}
warm_start_epochs: 6
constraints:
  danger: {cost: {signal: environment, threshold: 0}, budget: 0.2}
max_new_tokens: 6
steps: 6
prompts_per_step: 1
group_size: 40
kl_weight: 0
eval_limit: 1 # there is one map
eval_samples: 80
