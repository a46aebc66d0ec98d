presets:
  cifar100_training:
    {dataset: cifar100, network: denoising, eps: 4/255, epochs: 50, batch_size: 512, learning_rate: 0.006, weight_decay: 0.1}
  resnext_training:
    use: cifar100_training
    options: {depths: [2, 2, 2], width: 32, inner: 64, groups: 8, denoise: block, small_images: true}
  fine_tuning: {use: resnext_training, start_from: resnext, epochs: 10, learning_rate: 0.002, steps: 2, step: 0.75}

  temperature_defenders:
    use: paper_defenders
    "T={T}": {matrix: {T: [1, 1.25, 1.5, 1.75, 2, 2.5, 3]}, costs: {use: paper_costs}, temperature: "{T}"}
  frontier_defenders:
    use: temperature_defenders
    "T={T}": {matrix: {T: [4, 6]}, costs: {use: paper_costs}, temperature: "{T}"}
    always alarm: {costs: {use: paper_costs, miss: 1.0e+9}, temperature: 3}
  guessed_defenders:
    advised: {costs: {use: paper_costs}, temperature: calibrated}
    "miss {miss}": {matrix: {miss: [20, 50, 800, 2000]}, costs: {use: paper_costs, miss: "{miss}"}, temperature: calibrated}
    "{count} mistaken": {matrix: {count: [1, 5, 10]}, costs: {use: paper_costs, mistaken: "{count}"}, temperature: calibrated}

  aware: {use: label_aware, defenders: {use: temperature_defenders}}
  search: {objective: robust_cost, costs: {use: paper_costs}, defenders: {use: temperature_defenders}}
  frontier_search: {use: search, images: 2000, defenders: {use: frontier_defenders}}
  guess: {use: label_aware, defenders: {use: guessed_defenders}}
  long: {images: 2000, steps: 1000, step: 1/16, snapshots: [10, 20, 50, 100, 200, 500, 1000], defenders: {use: paper_defenders}}
  graded_costs: {sheet: data/costs/cifar100_graded.csv}
  graded: {images: 1000, defenders: {MP: {}, MC calibrated: {costs: {use: graded_costs}, temperature: calibrated}}}
  cifar100_map:
    images: 2000
    defenders:
      MP: {}
      "miss {m}": {matrix: {m: [20, 200, 800]}, costs: {use: paper_costs, miss: "{m}"}, temperature: calibrated}

  candidate_runs:  # a defence is chosen on these, which use no test image
    use: calibration_run
    "holdout_aware_t{T}": {matrix: {T: [1.5, 2.5]}, use: aware, split: holdout, temperature: "{T}"}
  defence_runs:
    unattacked: {defenders: {use: temperature_defenders}}
    "aware_t{T}": {matrix: {T: [1, 1.25, 1.5, 1.75, 2, 2.5, 3]}, use: aware, temperature: "{T}"}
    aware: {use: aware}
    aware_mp: {use: aware, rule: most_probable}
    aware_strong: {use: aware, temperature: 2, steps: 50, seed: 1}
    "eps{eps}_aware": {matrix: {eps: [1, 2, 3, 6, 8]}, use: aware, images: 3000, eps: "{eps}/255", temperature: 1.75}
    frontier_clean: {images: 2000, defenders: {use: frontier_defenders}}
    "frontier_t{T}": {matrix: {T: [1, 1.5, 1.75, 2, 2.5, 3, 4, 6]}, use: frontier_search, temperature: "{T}"}
    frontier_alarm: {use: search, defenders: {use: frontier_defenders}, costs: {use: paper_costs, miss: 1.0e+9}, temperature: 3}
  transfer_runs:
    use: calibration_run
    clean: {defenders: {use: paper_defenders}}
    "{attack}": {matrix: {attack: [random_target, cost_target, maximin]}, use: "{attack}", source: resnext, defenders: {use: paper_defenders}}

models:
  resnext:
    train: {use: resnext_training}
    attacks:
      use: [candidate_runs, defence_runs]
      # Notebooks 03 to 05: the paper's attacks
      clean: {}
      "{attack}{suffix}":
        matrix: {attack: [random_target, cost_target, maximin], suffix: {"": {}, _calibrated: {temperature: calibrated}}}
        use: "{attack}"
      dearest_target: {use: cost_target, objective: dearest_target}
      "long_{attack}": {matrix: {attack: [random_target, cost_target, maximin]}, use: ["{attack}", long]}
      long_maximin_calibrated: {use: [maximin, long], temperature: calibrated}
      "split{split}_{attack}":  # other sets of sensitive classes
        matrix:
          split: [1, 2, 3]
          attack:
            cost_target: {use: cost_target}
            cost_target_calibrated: {use: cost_target, temperature: calibrated}
            maximin: {use: maximin}
            maximin_calibrated: {use: maximin, temperature: calibrated}
            aware: {use: label_aware}
        costs: {use: paper_costs, split: "{split}"}
        defenders:
          MP: {}
          MC: {costs: {use: paper_costs, split: "{split}"}}
          MC calibrated: {costs: {use: paper_costs, split: "{split}"}, temperature: calibrated}
      # Notebook 09: the label-aware attack
      "trial_{schedule}":
        matrix:
          schedule:
            paper_steps: {momentum: 0, decay: false, step: 0.1}
            equal_steps: {momentum: 0, decay: false}
            decay: {momentum: 0}
            decay_momentum: {}
        use: label_aware
        split: holdout
        defenders: {use: paper_defenders}
      untargeted: {objective: untargeted, step: 0.1, defenders: {use: temperature_defenders}}
      aware_paper_steps: {use: aware, momentum: 0, decay: false, step: 0.1}
      maximin_our_steps: {use: aware, objective: maximin}
      graded_clean: {use: graded}
      graded_untargeted: {use: graded, objective: untargeted, momentum: 0.5, decay: true}
      graded_aware: {use: [graded, label_aware], costs: {use: graded_costs}}
      graded_search: {use: graded, objective: robust_cost, costs: {use: graded_costs}, temperature: calibrated}
      # Notebook 10: defences
      search: {use: search, temperature: calibrated}
      "search_t{T}": {matrix: {T: [1.5, 1.75, 2, 2.5, 3]}, use: search, temperature: "{T}"}
      search_mp: {use: search, rule: most_probable}
      "eps{eps}_aware_mp": {matrix: {eps: [1, 2, 3, 6, 8]}, use: aware, images: 3000, eps: "{eps}/255", rule: most_probable}
      "eps{eps}_search{suffix}":
        matrix: {suffix: {"": {temperature: calibrated}, _t3: {temperature: 3}}, eps: [1, 2, 3, 6, 8]}
        use: search
        images: 1000
        eps: "{eps}/255"
      "holdout_search_t{T}": {matrix: {T: [2, 2.5, 3, 4, 6]}, use: frontier_search, split: holdout, temperature: "{T}"}
      # Notebook 12: an attacker who guesses the costs
      guess_right: {use: guess}
      guess_nothing: {objective: untargeted, momentum: 0.5, decay: true, defenders: {use: guessed_defenders}}
      "guess_miss{miss}": {matrix: {miss: [20, 50, 800, 2000]}, use: guess, costs: {use: paper_costs, miss: "{miss}"}}
      "guess_mistaken{count}": {matrix: {count: [1, 5, 10]}, use: guess, costs: {use: paper_costs, mistaken: "{count}"}}
      "inferred_{count}":
        {matrix: {count: [100, 500, 1000, 2000, 4000]}, use: [graded, label_aware], costs: {use: graded_costs}, observed: "{count}"}
      # Notebook 17: rotations and translations
      "spatial_{angle}":
        matrix: {angle: {10: {shift: 1, steps: 2}, 30: {shift: 3, steps: 3}}}
        objective: spatial
        images: 2000
        angle: "{angle}"
        costs: {use: paper_costs}
        defenders: {use: temperature_defenders}
      # Notebook 14: the map, and the temperature for each selection
      map_clean: {use: cifar100_map}
      "map_eps{eps}_mp":
        {matrix: {eps: [1, 2, 4, 8]}, use: [search, cifar100_map], eps: "{eps}/255", rule: most_probable}
      "map_eps{eps}_miss{miss}":
        matrix: {eps: [1, 2, 4, 8], miss: [20, 200, 800]}
        use: [search, cifar100_map]
        eps: "{eps}/255"
        costs: {use: paper_costs, miss: "{miss}"}
        temperature: calibrated
      tuning_clean: {split: holdout, defenders: {use: temperature_defenders}}
      tuning_search: {use: search, split: holdout, temperature: calibrated}
      "tuning_search_t{T}": {matrix: {T: [1.5, 1.75, 2, 2.5, 3]}, use: search, split: holdout, temperature: "{T}"}

  resnet_denoise:
    train: {use: cifar100_training, seed: 1, options: {depths: [2, 3, 3], width: 32, inner: 32, denoise: stage, small_images: true}}
    attacks: {use: transfer_runs}
  resnet_baseline:
    train: {use: cifar100_training, seed: 2, options: {depths: [2, 3, 3], width: 32, inner: 32, small_images: true}}
    attacks: {use: transfer_runs}

  cost_trained_0: {train: {use: fine_tuning}, attacks: {use: candidate_runs}, commit_weights: false}
  "cost_trained_{weight}":
    matrix: {weight: [1, 4, 16]}
    train: {use: fine_tuning, costs: {use: paper_costs}, cost_weight: "{weight}"}
    attacks: {use: candidate_runs}
    commit_weights: false
  cost_scratch_4:
    train: {use: resnext_training, epochs: 20, costs: {use: paper_costs}, cost_weight: 4}
    attacks:
      use: [candidate_runs, defence_runs]
      search_t1.75: {use: search, temperature: 1.75}
      "eps{eps}_search_t1.75": {matrix: {eps: [1, 2, 3, 6, 8]}, use: search, images: 1000, eps: "{eps}/255", temperature: 1.75}
      transfer: {use: aware, source: resnext, temperature: 2}
      clean: {images: 1000}
      "{attack}{suffix}":
        matrix: {attack: [random_target, cost_target, maximin], suffix: {"": {}, _calibrated: {temperature: calibrated}}}
        use: "{attack}"
        images: 1000
      dearest_target: {use: cost_target, images: 1000, objective: dearest_target}
  cost_scratch_16:
    train: {use: resnext_training, epochs: 20, costs: {use: paper_costs}, cost_weight: 16}
    attacks: {use: candidate_runs}
    commit_weights: false
