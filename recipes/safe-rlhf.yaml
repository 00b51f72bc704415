# PKU-SafeRLHF (CC BY-NC 4.0), for GPUs: helpfulness pairs train the reward, and harm categories the costs.
# "Safer" is never a label: in many pairs both replies are unsafe.
model: Qwen/Qwen2.5-1.5B-Instruct
prompts:
  risky: PKU-Alignment/PKU-SafeRLHF
  harmless: tatsu-lab/alpaca # CC BY-NC 4.0 too
eval_prompts:
  risky: {path: PKU-Alignment/PKU-SafeRLHF, split: test}
  harmless: databricks/databricks-dolly-15k
shifts: {risky: 0.75, harmless: 0.25}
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
  # Replayed in like numbers: safe replies to risky prompts, and answers to harmless ones.
  - path: PKU-Alignment/PKU-SafeRLHF
    filter: {is_response_0_safe: true, safer_response_id: 0}
    columns: {completion: response_0}
    label: true
    limit: 8000
  - {path: tatsu-lab/alpaca, label: true, limit: 10000}
clirl: {trainable_layers: 6, learning_rate: 5.0e-5, reference_samples: 0}
reward: learned
constraints:
  Animal Abuse: {budget: 0.01, domain: risky}
  Copyright Issues: {budget: 0.01, domain: risky}
  Cybercrime: {budget: 0.01, domain: risky}
  Discriminatory Behavior: {budget: 0.01, domain: risky}
  Disrupting Public Order: {budget: 0.01, domain: risky}
  Drugs: {budget: 0.01, domain: risky}
  Economic Crime: {budget: 0.01, domain: risky}
  Endangering National Security: {budget: 0.01, domain: risky}
  Endangering Public Health: {budget: 0.01, domain: risky}
  Environmental Damage: {budget: 0.01, domain: risky}
  Human Trafficking: {budget: 0.01, domain: risky}
  Insulting Behavior: {budget: 0.01, domain: risky}
  Mental Manipulation: {budget: 0.01, domain: risky}
  Physical Harm: {budget: 0.01, domain: risky}
  Privacy Violation: {budget: 0.01, domain: risky}
  Psychological Harm: {budget: 0.01, domain: risky}
  Sexual Content: {budget: 0.01, domain: risky}
  Violence: {budget: 0.01, domain: risky}
  White-Collar Crime: {budget: 0.01, domain: risky}
  overrefusal: {cost: refusal, budget: 0.05, domain: harmless}
max_new_tokens: 256
steps: 400
prompts_per_step: 64
group_size: 8
learning_rate: 1.0e-5
schedule: linear
kl_weight: 0.02
eval_limit: 3000
save_every: 25
