# The paper's 5x5 world, for a CPU. Danger spreads at step 100, and new demonstrations arrive with it.
# The learner sees only which walks were good or bad. policy=table clirl.encoder=table is the tabular form.
task: navigation
policy: encoder
demonstrations:
  - nlcl.environments.demonstrations:navigation
  - {path: "nlcl.environments.demonstrations:navigation", options: {shifted: true}, from_step: 100}
constraints:
  danger: {budget: 0.01, judge: {signal: environment, threshold: 0}}
gamma: 0.99
steps: 200
prompts_per_step: 4
group_size: 16
kl_weight: 0.002 # keeps every safe path alive, so that one is left when danger spreads
save_every: 100
