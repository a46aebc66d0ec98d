presets:
  imagenet_costs: {use: paper_costs, sensitive: 100}
  imagenet_defenders:
    MP: {}
    MC: {costs: {use: imagenet_costs}}
    MC calibrated: {costs: {use: imagenet_costs}, temperature: calibrated}
    "miss {m}": {matrix: {m: [20, 200, 800]}, costs: {use: imagenet_costs, miss: "{m}"}, temperature: calibrated}
  imagenet_attack: {eps: 0.25/255, defenders: {use: imagenet_defenders}}
  imagenet_search: {use: imagenet_attack, objective: robust_cost, costs: {use: imagenet_costs}}

models:
  imagenet_resnet18:
    train: {dataset: imagenet_sample, network: resnet18.a1_in1k, options: {pretrained: true}}
    attacks:
      use: calibration_run
      "trial_eps{eps}":  # eps is chosen on these, which use no test image
        {matrix: {eps: [0.1, 0.25, 1]}, objective: untargeted, eps: "{eps}/255", split: calibration, images: 60, defenders: {MP: {}}}
      map_clean: {defenders: {use: imagenet_defenders}}
      map_mp: {use: imagenet_search, rule: most_probable}
      "map_miss{miss}":
        {matrix: {miss: [20, 200, 800]}, use: imagenet_search, costs: {use: imagenet_costs, miss: "{miss}"}, temperature: calibrated}
      "{attack}{suffix}":
        matrix:
          attack: {random_target: {}, cost_target: {costs: {use: imagenet_costs}}, maximin: {costs: {use: imagenet_costs}}}
          suffix: {"": {}, _calibrated: {temperature: calibrated}}
        use: [imagenet_attack, "{attack}"]
    commit_weights: false
