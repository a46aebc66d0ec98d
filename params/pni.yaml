presets:
  resnet20_training:
    {dataset: cifar10, network: cifar_resnet, eps: 8/255, epochs: 40, batch_size: 512, learning_rate: 0.025, alpha_learning_rate: 0.002, weight_decay: 0.02}
  further_training:  # 600 more steps, with alpha frozen
    {use: resnet20_training, start_from: base_8, images: 38400, epochs: 2, batch_size: 128, learning_rate: 0.003, warmup: 0.3, alpha_learning_rate: 0}
  scaled_noise_training: {use: further_training, start_from: a_layer_8, pni: {site: activations}}
  branch_training:  # 1,500 steps at eps 8/255, in which alpha can move as far as in resnet20_training
    {use: resnet20_training, start_from: base_4, epochs: 2, batch_size: 64, learning_rate: 0.006, alpha_learning_rate: 0.005}
  deit_training:
    {dataset: cifar10, network: deit_small_patch16_224.fb_in1k, options: {pretrained: true, img_size: 32, patch_size: 8},
     eps: 4/255, epochs: 4, batch_size: 512, learning_rate: 0.0008, alpha_learning_rate: 0.0008}

  one_sample: {images: 2000, defenders: {MP: {}}}
  eight_samples: {use: one_sample, draws: 8}
  fgsm: {objective: untargeted, steps: 1, step: 1, restarts: 5, select: misclassified}
  pgd: {objective: untargeted, step: 0.25, restarts: 5, select: misclassified}
  control: {use: eight_samples, objective: untargeted, step: 0.25}
  checklist: {objective: checklist, images: 1000, queries: 2000, source: base_8}
  baseline_runs:
    clean: {use: one_sample}
    "{attack}": {matrix: {attack: [fgsm, pgd]}, use: [one_sample, "{attack}"]}
  pni_runs:
    clean: {use: eight_samples}
    "{attack}{suffix}": {matrix: {attack: [fgsm, pgd], suffix: {"": {}, _eot: {eot: 25}}}, use: [eight_samples, "{attack}"]}
  baseline_search: {strongest: {use: one_sample, objective: robust_accuracy}}
  pni_search: {strongest: {use: eight_samples, objective: robust_accuracy}}
  branch_runs: {use: pni_search, clean: {use: eight_samples}, pgd: {use: control}}
  control_runs:
    "eot_{count}": {matrix: {count: [1, 2, 5, 10, 25, 50]}, use: control, eot: "{count}"}
    pgd_250_steps: {use: control, steps: 250}
    muted_gradient: {use: control, mute: attacker}
    muted_clean: {use: one_sample, mute: both}
    muted_pgd: {use: control, mute: both, draws: 1}
    checklist: {use: checklist}
  scaled_noise_runs:
    clean: {defenders: {MP: {}}, draws: 4}
    pgd: {use: control}
    pgd_eot: {use: control, eot: 8}
    agreement: {objective: agreement, images: 500}
  deit_baseline_runs:
    clean: {use: one_sample, images: 1000}
    "{attack}": {matrix: {attack: [fgsm, pgd]}, use: [one_sample, "{attack}"], images: 1000}
  deit_pni_runs:
    clean: {use: eight_samples, images: 1000}
    "{attack}{suffix}":
      {matrix: {attack: [fgsm, pgd], suffix: {"": {}, _eot: {eot: 5}}}, use: [eight_samples, "{attack}"], images: 1000}

  # Notebook 11: both papers at once. Under these costs the two kinds of constant decision tie.
  cifar10_costs: {sensitive: 2, miss: 5, false_alarm: 2, within_sensitive: 1, within_insensitive: 1}
  cifar10_rule: {costs: {use: cifar10_costs}, temperature: calibrated}
  game_defenders: {MP: {}, MC: {use: cifar10_rule}}
  averaging_defenders: {use: game_defenders, MP averaged: {average: 8}, MC averaged: {use: cifar10_rule, average: 8}}
  game_maximin: {use: cifar10_rule, objective: maximin, step: 0.25}
  game_aware: {use: game_maximin, objective: label_aware}
  game_aware_mp: {use: game_aware, rule: most_probable}
  baseline_game: {images: 2000, defenders: {use: game_defenders}}
  pni_game: {images: 2000, draws: 2, defenders: {use: averaging_defenders}}
  pni_game_runs:
    use: calibration_run
    game_clean: {use: pni_game}
    "game_{attack}{suffix}":
      {matrix: {suffix: {"": {}, _eot: {eot: 10}}, attack: [maximin, aware, aware_mp]}, use: [pni_game, "game_{attack}"]}
  resent: {images: 1000, draws: 32, defenders: {use: averaging_defenders}}

  # Notebook 14
  cifar10_map:
    images: 2000
    defenders:
      MP: {}
      "miss {m}": {matrix: {m: [5, 20, 80]}, costs: {use: cifar10_costs, miss: "{m}"}, temperature: calibrated}
  cifar10_temperatures:
    MC calibrated: {costs: {use: cifar10_costs, miss: 80}, temperature: calibrated}
    "T={T}": {matrix: {T: [0.8, 1, 1.25, 1.5, 2]}, costs: {use: cifar10_costs, miss: 80}, temperature: "{T}"}
  cifar10_search: {objective: robust_cost, costs: {use: cifar10_costs, miss: 80}, defenders: {use: cifar10_temperatures}}

models:
  base_8:
    train: {use: resnet20_training}
    attacks:
      use: [baseline_runs, baseline_search, calibration_run]
      checklist: {use: checklist, source: base_4}
      game_clean: {use: baseline_game}
      "game_{attack}": {matrix: {attack: [maximin, aware, aware_mp]}, use: [baseline_game, "game_{attack}"]}
      resent_cost: {use: [baseline_game, cifar10_rule], objective: robust_cost, images: 1000}
      map_clean: {use: cifar10_map}
      "map_eps{eps}_mp":
        {matrix: {eps: [1, 2, 4, 8]}, use: cifar10_map, objective: robust_cost, eps: "{eps}/255", costs: {use: cifar10_costs}, rule: most_probable}
      "map_eps{eps}_miss{miss}":
        matrix: {eps: [1, 2, 4, 8], miss: [5, 20, 80]}
        use: [cifar10_search, cifar10_map]
        eps: "{eps}/255"
        costs: {use: cifar10_costs, miss: "{miss}"}
        temperature: calibrated
      unattacked: {defenders: {use: cifar10_temperatures}}
      tuning_clean: {split: holdout, defenders: {use: cifar10_temperatures}}
      "{prefix}search": {matrix: {prefix: {"": {}, tuning_: {split: holdout}}}, use: cifar10_search, temperature: calibrated}
      "{prefix}search_t{T}":
        {matrix: {prefix: {"": {}, tuning_: {split: holdout}}, T: [0.8, 1, 1.25, 1.5, 2]}, use: cifar10_search, temperature: "{T}"}
  base_4: {train: {use: resnet20_training, eps: 4/255}, attacks: {use: [baseline_runs, baseline_search]}}
  w_layer_8:
    train: {use: resnet20_training, pni: {}}
    attacks:
      use: [pni_runs, pni_search, control_runs, pni_game_runs]
      resent: {use: resent, objective: robust_accuracy}
      resent_cost: {use: [resent, cifar10_rule], objective: robust_cost}
  a_layer_8:
    train: {use: resnet20_training, pni: {site: activations}}
    attacks: {use: [pni_runs, pni_search, control_runs, pni_game_runs]}
  "{variant}":  # the others of Table 1a
    matrix:
      variant:
        w_channel_8: {train: {pni: {granularity: channel}}}
        w_element_8: {train: {pni: {granularity: element}}}
        a_channel_8: {train: {pni: {site: activations, granularity: channel}}}
        w_layer_4: {train: {eps: 4/255, pni: {}}}
        w_channel_4: {train: {eps: 4/255, pni: {granularity: channel}}}
        w_element_4: {train: {eps: 4/255, pni: {granularity: element}}}
        a_layer_4: {train: {eps: 4/255, pni: {site: activations}}}
        a_channel_4: {train: {eps: 4/255, pni: {site: activations, granularity: channel}}}
    train: {use: resnet20_training}
    attacks: {use: [pni_runs, pni_search]}
  "{model}_8_seed{seed}":
    matrix:
      model: {base: {attacks: {use: baseline_runs}}, w_layer: {train: {pni: {}}, attacks: {use: pni_runs}}}
      seed: [1, 2]
    train: {use: resnet20_training, seed: "{seed}"}
    commit_weights: false
  "branch_{model}_seed{seed}":  # notebook 18
    matrix:
      model:
        base: {attacks: {use: baseline_search, clean: {use: one_sample}, pgd: {use: control, draws: 1}}}
        w_layer: {train: {pni: {}}, attacks: {use: branch_runs}}
        a_layer: {train: {pni: {site: activations}}, attacks: {use: branch_runs}}
      seed: [0, 1, 2]
    train: {use: branch_training, seed: "{seed}"}

  "longer_base{suffix}":
    matrix: {suffix: {"": {attacks: {use: baseline_search}}, _seed1: {train: {seed: 1}}, _seed2: {train: {seed: 2}}}}
    train: {use: further_training}
    attacks: {clean: {defenders: {MP: {}}}, pgd: {use: control, draws: 1}}
  "dose_{variant}":
    matrix:
      variant:
        "1": {}
        "1_75": {train: {dose: 1.75}}
        "2_5": {train: {dose: 2.5}, attacks: {use: pni_search}}
        "2_5_seed1": {train: {dose: 2.5, seed: 1}}
        "2_5_seed2": {train: {dose: 2.5, seed: 2}}
        "2_5_eot": {train: {dose: 2.5, eot: 3}}
        "3_25": {train: {dose: 3.25}}
    train: {use: scaled_noise_training}
    attacks: {use: scaled_noise_runs}

  "deit_base_{eps}":
    {matrix: {eps: [2, 4]}, train: {use: deit_training, eps: "{eps}/255"}, attacks: {use: deit_baseline_runs}, commit_weights: false}
  "deit_{granularity}_{eps}":
    matrix: {eps: [2, 4], granularity: [layer, channel, element]}
    train: {use: deit_training, eps: "{eps}/255", pni: {layers: "*.fc2", granularity: "{granularity}"}}
    attacks: {use: deit_pni_runs}
    commit_weights: false
  deit_base_4_seed1:
    train: {use: deit_training, seed: 1}
    attacks: {use: deit_baseline_runs, strongest: {use: one_sample, objective: robust_accuracy, images: 1000}}
    commit_weights: false
  deit_dosed_4:
    train: {use: deit_training, pni: {layers: "*.fc2"}, dose: 4, alpha_learning_rate: 0}
    attacks: {use: deit_pni_runs, strongest: {use: eight_samples, objective: robust_accuracy, images: 1000}}
    commit_weights: false
