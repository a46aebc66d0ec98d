# The committed study. docs/pipeline.md explains each field, `use` and `matrix`.
# A step is a fraction of eps, and an attack's eps is by default that of its model's training.

include:
  - params/common.yaml    # the presets that several files use
  - params/costs.yaml     # CIFAR-100: Hartnett et al., the label-aware attack and its defences
  - params/pni.yaml       # CIFAR-10: Popovic et al., and the game with noise
  - params/smoothing.yaml  # CIFAR-10: the certified cost
  - params/zoo.yaml       # digits: the checklist's error rates
  - params/skin.yaml      # skin lesions
  - params/imagenet.yaml  # the ImageNet sample

# Every parameter of every notebook, for `dvc exp run -S notebooks.game.miss=50`.
# null keeps the study's value. docs/notebooks.md explains each one.
notebooks:
  summary: {}
  geometry: {miss: 10, false_alarm: 3, within_insensitive: 1}
  calibration:
    {model: resnext, bins: 15, temperature: null, eps: null, norm: null, steps: null, images: null, seed: null}
  cost_attacks:
    {model: resnext, eps: null, norm: null, steps: null, images: null, seed: null, restarts: null,
     costs: null, sensitive: null, miss: null, false_alarm: null, within_sensitive: null, within_insensitive: null,
     temperature: null, attack: false}
  game:
    {model: resnext, resamples: 2000, eps: null, norm: null, steps: null, images: null, seed: null, restarts: null,
     costs: null, sensitive: null, miss: null, false_alarm: null, within_sensitive: null, within_insensitive: null,
     temperature: null, attack: false, own: {}}
  transfer_steps_splits:
    {model: resnext, denoise: resnet_denoise, baseline: resnet_baseline,
     eps: null, norm: null, steps: null, images: null, seed: null, restarts: null, costs: null}
  pni_eot:
    {model: w_layer_8, baseline: base_8, eps: null, norm: null, steps: null, images: null, seed: null, restarts: null, eot: null}
  pni_tables:
    {resnet_eps: [4, 8], deit_eps: [2, 4], eps: null, norm: null, steps: null, images: null, seed: null, restarts: null, eot: null}
  checklist:
    {baseline: base_8, models: [w_layer_8, a_layer_8], eps: null, norm: null, steps: null, images: null, seed: null}
  label_aware:
    {model: resnext, defender: MC calibrated, eps: null, norm: null, steps: null, images: null, seed: null, restarts: null,
     costs: null, miss: null}
  defence:
    {model: resnext, defence: cost_scratch_4, eps: null, norm: null, steps: null, images: null, seed: null, restarts: null,
     costs: null}
  noisy_game:
    {baseline: base_8, models: [w_layer_8, a_layer_8],
     eps: null, norm: null, steps: null, images: null, seed: null, restarts: null, eot: null, costs: null}
  knowledge:
    {model: resnext, watched: [10, 20, 50, 100, 200, 500], eps: null, norm: null, steps: null, images: null, seed: null, restarts: null}
  skin_lesions:
    {plain: skin_plain, robust: skin_robust, miss_costs: [1, 2, 5, 10, 20, 50, 100], miss: null, attack: false,
     eps: null, norm: null, steps: null, images: null, seed: null, restarts: null}
  when_looking_pays:
    {models: [resnext, base_8, skin_robust_seed1, imagenet_resnet18], share: 0.1, eps: null, norm: null, images: null, seed: null}
  certified_cost:
    {models: [smoothed_seed0, smoothed_seed1, smoothed_seed2], radius: 0.25, miss_cost: 80, alpha: 0.001, images: null}
  checklist_errors: {models: [perceptron_a, perceptron_b, perceptron_c, perceptron_d], threshold: 2.0, images: null}
  spatial_attack: {model: resnext, images: null}
  pni_seeds: {models: "branch_*", images: null}

datasets:
  cifar10: {source: cifar10, fingerprint: 8e9727e1b8f8e90e, test_fingerprint: a6771b1b18b796b7, holdout: 2000, calibration: 1000}
  cifar100: {source: cifar100, fingerprint: 66696e4602b75261, test_fingerprint: 8a8df5c4f66c9feb, holdout: 4000, calibration: 1000}
  digits: {source: digits, holdout: 100}
  skin:
    source: folder
    path: data/raw/skin-lesions
    fingerprint: 249ff8660803474f
    size: 112
    holdout: 500
    calibration: 1000
    calibrate_on: train
  imagenet_sample:
    source: folder
    path: data/raw/imagenet-sample
    fingerprint: 8e17232f90a230b1
    classes: imagenet
    crop: 224/227
    calibration: 300
