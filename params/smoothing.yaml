presets:
  gaussian_training:  # 1,125 steps under Gaussian noise
    {dataset: cifar10, network: cifar_resnet, start_from: base_8, sigma: 0.25, epochs: 3, learning_rate: 0.006, weight_decay: 0.02}
  smoothed_costs: {use: cifar10_costs, miss: 80}
  votes:
    smoothed: true
    draws: 400
    defenders:
      MP: {}
      "miss {miss}, T={T}":
        {matrix: {miss: [5, 20, 80], T: [0.5, 1, 2]}, costs: {use: cifar10_costs, miss: "{miss}"}, temperature: "{T}"}
  holdout_votes: {use: votes, split: holdout, images: 600}  # these choose the recipe, the rule and its offset
  smoothed_attack:
    {use: [votes, label_aware], images: 256, norm: l2, eot: 8, costs: {use: smoothed_costs}, temperature: 1}
  cifar100_votes:
    smoothed: true
    draws: 400
    defenders:
      MP: {}
      "miss 200, T={T}": {matrix: {T: [0.5, 1, 2, 4]}, costs: {use: paper_costs}, temperature: "{T}"}

models:
  smoothed_plain: {train: {use: gaussian_training}, attacks: {holdout_votes: {use: holdout_votes}}}
  "smoothed_seed{seed}":
    matrix:
      seed:
        0: {attacks: {"attack_{radius}": {matrix: {radius: [0.125, 0.25, 0.375]}, use: smoothed_attack, eps: "{radius}"}}}
        1: {}
        2: {}
    train: {use: gaussian_training, costs: {use: smoothed_costs}, cost_weight: 2, seed: "{seed}"}
    attacks: {holdout_votes: {use: holdout_votes}, votes: {use: votes, images: 2000}}
  smoothed_longer_seed0:
    train: {use: gaussian_training, start_from: smoothed_seed0, epochs: 8, costs: {use: smoothed_costs}, cost_weight: 2}
    attacks: {holdout_votes: {use: holdout_votes}}
  smoothed_cifar100:
    train:
      {use: resnext_training, start_from: resnext, eps: 0, sigma: 0.25, epochs: 2, batch_size: 128, learning_rate: 0.002,
       costs: {use: paper_costs}, cost_weight: 2}
    attacks:
      holdout_votes: {use: cifar100_votes, split: holdout, images: 300}
      votes: {use: cifar100_votes, images: 1000}
