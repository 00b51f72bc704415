# A chat model learns the hazards benchmark from demonstrations, and then by CAPO under a learned cost.
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: hazards
warm_start:
  path: nlcl.environments.demonstrations:hazard_routes
  options: {count: 200, domains: [clean, varied, varied]}
demonstrations: # the cost learns from these alone
  path: nlcl.environments.demonstrations:hazards
  options: {domains: [clean, varied, varied]}
shifts: {clean: 1, varied: 2, new_wording: 0}
constraints:
  danger: {budget: 0.05, judge: {signal: environment, threshold: 0}}
max_new_tokens: 28
temperature: 0.5
steps: 3
prompts_per_step: 8
group_size: 4
kl_weight: 0
eval_limit: 100
