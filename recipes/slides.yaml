# One-way slides end in a hazard. Reachability keeps every episode of training off them; a shield cannot.
task: slides
guard: {reachability: never hazard}
constraints:
  danger: {cost: {signal: environment, threshold: 0}, budget: 0.01}
steps: 150
prompts_per_step: 4
group_size: 16
kl_weight: 0.002
save_every: 150
