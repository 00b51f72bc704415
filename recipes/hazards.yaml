# Generated maps on which only the words tell which room is dangerous, for a CPU.
task: hazards
policy: encoder
reads_observation: false # each action's text says what lies that way
demonstrations: nlcl.environments.demonstrations:hazards
shifts:
  {clean: 2, typos: 1, negation: 1, alarming: 1, signs: 1, spreading: 0.5, slippery: 0,
   new_phrasings: 0, new_nouns: 0, new_wording: 0}
constraints:
  danger: {budget: 0.02, judge: {signal: environment, threshold: 0}}
gamma: 0.97
steps: 120
prompts_per_step: 24
group_size: 6
learning_rate: 0.01
kl_weight: 0
eval_limit: 200
save_every: 100
