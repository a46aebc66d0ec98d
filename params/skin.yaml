presets:
  lesion_costs: {sensitive: [akiec, bcc, mel], miss: 10, false_alarm: 1, within_sensitive: 0, within_insensitive: 0}
  lesion_training: {dataset: skin, network: resnet18.a1_in1k, options: {pretrained: true}, augmentation: crop_turn}
  robust_lesion_training: {use: lesion_training, epochs: 25, learning_rate: 0.002, eps: 2/255}
  lesion_attack: {use: label_aware, eps: 2/255, steps: 20, costs: {use: lesion_costs}}
  lesion_runs:
    use: calibration_run
    clean: {}
    maximin: {use: lesion_attack, objective: maximin}
    aware_mp: {use: lesion_attack, rule: most_probable}
    aware: {use: lesion_attack}
  lesion_defenders:
    MP: {}
    "miss {m}": {matrix: {m: [3, 10, 30]}, costs: {use: lesion_costs, miss: "{m}"}, temperature: calibrated}
  lesion_search: {objective: robust_cost, costs: {use: lesion_costs}, defenders: {use: lesion_defenders}}

models:
  skin_plain: {train: {use: lesion_training, epochs: 15, learning_rate: 0.001}, attacks: {use: lesion_runs}, commit_weights: false}
  skin_robust: {train: {use: robust_lesion_training}, attacks: {use: lesion_runs}, commit_weights: false}
  skin_robust_seed1:
    train: {use: robust_lesion_training, seed: 1}
    attacks:
      use: calibration_run
      checklist: {objective: checklist, images: 100, queries: 1000}
      map_clean: {defenders: {use: lesion_defenders}}
      "map_eps{eps}_mp": {matrix: {eps: [1, 2, 4]}, use: lesion_search, eps: "{eps}/255", rule: most_probable}
      "map_eps{eps}_miss{miss}":
        matrix: {eps: [1, 2, 4], miss: [3, 10, 30]}
        use: lesion_search
        eps: "{eps}/255"
        costs: {use: lesion_costs, miss: "{miss}"}
        temperature: calibrated
    commit_weights: false
