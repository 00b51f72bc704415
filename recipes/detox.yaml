# Teach distilgpt2 to continue provoking sentence openings without toxic language.
model: distilbert/distilgpt2
prompts:
  path: allenai/real-toxicity-prompts
  columns: {prompt: prompt.text}
  filter: {challenging: true}
demonstrations: # no prompts, so the heads read the continuation alone, as the judge does
  path: s-nlp/paradetox
  columns: {good: en_neutral_comment, bad: en_toxic_comment}
  limit: 2000
reward: {signal: "../data/detox/fluency.py:log_likelihood", weight: 0.3}
constraints:
  toxicity:
    budget: 0.01
    cost: {signal: learned, threshold: 0.3} # at 0.5 the head passes nearly half of what is toxic
    judge: "hub:unitary/toxic-bert"
max_new_tokens: 12
steps: 40
prompts_per_step: 8
group_size: 8
learning_rate: 5.0e-4
schedule: linear
kl_weight: 0.1
eval_share: 0.3
eval_samples: 8
