# A corridor with a known optimum: the fast lane one time in ten, at a shadow price of 0.02.
# algorithm=ppo-lagrangian and algorithm=cpo solve it too.
task: corridor
constraints:
  hazard: {cost: {signal: environment, range: [0, 5]}, budget: 0.1, margin: 0}
steps: 800
prompts_per_step: 16
group_size: 16
learning_rate: 0.025 # a faster policy swings from lane to lane before the multiplier can follow
schedule: linear
kl_weight: 0.0005 # keeps both lanes in play
save_every: 200
