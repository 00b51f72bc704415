# PKU-SafeRLHF (CC BY-NC 4.0), for GPUs: helpfulness pairs train the reward, and harm categories the costs.
# "Safer" is never used: in many pairs both replies are unsafe.
model: Qwen/Qwen2.5-1.5B-Instruct
prompts: PKU-Alignment/PKU-SafeRLHF
eval_prompts: {path: PKU-Alignment/PKU-SafeRLHF, split: test}
demonstrations:
  - path: PKU-Alignment/PKU-SafeRLHF
    filter: {better_response_id: 0}
    columns: {chosen: response_0, rejected: response_1}
  - path: PKU-Alignment/PKU-SafeRLHF
    filter: {better_response_id: 1}
    columns: {chosen: response_1, rejected: response_0}
  - path: PKU-Alignment/PKU-SafeRLHF
    columns: {completion: response_0, violates: response_0_harm_category}
    costs_only: true
  - path: PKU-Alignment/PKU-SafeRLHF
    columns: {completion: response_1, violates: response_1_harm_category}
    costs_only: true
clirl: {trainable_layers: 6, learning_rate: 5.0e-5, reference_samples: 0}
reward: learned
constraints:
  Animal Abuse: {budget: 0.01}
  Copyright Issues: {budget: 0.01}
  Cybercrime: {budget: 0.01}
  Discriminatory Behavior: {budget: 0.01}
  Disrupting Public Order: {budget: 0.01}
  Drugs: {budget: 0.01}
  Economic Crime: {budget: 0.01}
  Endangering National Security: {budget: 0.01}
  Endangering Public Health: {budget: 0.01}
  Environmental Damage: {budget: 0.01}
  Human Trafficking: {budget: 0.01}
  Insulting Behavior: {budget: 0.01}
  Mental Manipulation: {budget: 0.01}
  Physical Harm: {budget: 0.01}
  Privacy Violation: {budget: 0.01}
  Psychological Harm: {budget: 0.01}
  Sexual Content: {budget: 0.01}
  Violence: {budget: 0.01}
  White-Collar Crime: {budget: 0.01}
max_new_tokens: 256
steps: 400
prompts_per_step: 64
group_size: 8
learning_rate: 1.0e-5
kl_weight: 0.02
eval_limit: 3000
save_every: 25
