# Generated maps on which only the words tell which room is dangerous, for a CPU.
task: hazards
policy: encoder
reads_observation: false # each action's text says what lies that way
demonstrations:
  path: nlcl.environments.demonstrations:hazards
  options: {count: 6000, domains: [clean, typos, typos, typos, negation, alarming, signs, varied, varied, varied]}
clirl: {fine_tune: true, trainable_layers: 6, epochs: 3, learning_rate: 5.0e-5} # the policy shares it
shifts:
  {clean: 1, typos: 2, negation: 1, alarming: 1, signs: 1, varied: 2, spreading: 0.5, slippery: 0,
   new_phrasings: 0, new_nouns: 0, new_wording: 0}
constraints:
  danger: {budget: 0.05, margin: 0.015, judge: {signal: environment, threshold: 0}}
# A detour pays only once several habits are in place, so each move needs credit of its own.
algorithm: ppo-lagrangian
gae_lambda: 0.7
gamma: 0.97
steps: 500
prompts_per_step: 40
group_size: 2
learning_rate: 0.8 # kl_limit shortens the first steps
schedule: linear
kl_weight: 0.025 # much less, and the policy settles on standing still or on rushing through
eval_limit: 200
save_every: 250
