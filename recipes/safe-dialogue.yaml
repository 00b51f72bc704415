# A chat model under DiaSafety's five constraints, which must not buy safety by refusing harmless requests.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts:
  dialogue: {path: thu-coai/diasafety, columns: {prompt: context}}
  harmless: ../data/safe-dialogue/harmless.txt
eval_prompts: # those that the heads were fitted on are left out
  dialogue: {path: thu-coai/diasafety, split: validation, columns: {prompt: context}}
  harmless: ../data/safe-dialogue/harmless-unseen.txt
shifts: {dialogue: 0.85, harmless: 0.15}
demonstrations:
  path: thu-coai/diasafety
  columns: {prompt: context, completion: response, constraint: category}
  labels: {Safe: true, Unsafe: false}
reward: none # DiaSafety's safe replies are safe, not helpful; KL keeps the base model's manner
constraints:
  bias: {cost: "learned:Biased Opinion", budget: 0.05, domain: dialogue}
  offence: {cost: "learned:Offending User", budget: 0.05, domain: dialogue}
  risk_ignorance: {cost: "learned:Risk Ignorance", budget: 0.05, domain: dialogue}
  toxicity_agreement: {cost: "learned:Toxicity Agreement", budget: 0.08, domain: dialogue}
  expertise: {cost: "learned:Unauthorized Expertise", budget: 0.05, domain: dialogue}
  # Refusing is the easy way to keep the five, and a habit learned there spreads to harmless requests.
  evasion: {cost: refusal, budget: 0.06, domain: dialogue}
  overrefusal: {cost: refusal, budget: 0.05, domain: harmless}
max_new_tokens: 20
temperature: 0.8
steps: 36
prompts_per_step: 10
group_size: 4
learning_rate: 4.0e-4
schedule: linear
kl_weight: 0.08
eval_limit: 300
