presets:
  paper_costs: {sensitive: 10, miss: 200, false_alarm: 5, within_sensitive: 2, within_insensitive: 1}
  paper_defenders:
    MP: {}
    MC: {costs: {use: paper_costs}}
    MC calibrated: {costs: {use: paper_costs}, temperature: calibrated}
  # Hartnett et al.'s three attacks
  random_target: {objective: random_target, step: 0.1}
  cost_target: {objective: insensitive_target, step: 0.1, costs: {use: paper_costs}}
  maximin: {objective: maximin, step: 0.1, costs: {use: paper_costs}}
  # Ours
  label_aware: {objective: label_aware, costs: {use: paper_costs}, temperature: calibrated, momentum: 0.5, decay: true}
  calibration_run: {calibration: {split: calibration}}
