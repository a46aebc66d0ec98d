# ResNet-50 on 100 ImageNet classes at 64 pixels: Popovic's Table 1a, and Hartnett's Tables 1 to 3.
# It has never been run at this size: see docs/scale.md.
output: data/tiny
figures: data/tiny/figures
notebooks:
  00_summary: {}
  03_cost_attacks: {model: base_4}
  04_game: {model: base_4}
  07_pni_tables: {resnet_eps: [4]}
  08_checklist: {baseline: base_4, models: [w_layer_4, a_layer_4]}

datasets:
  tiny:
    {source: folder, path: data/raw/tiny-imagenet-100, fingerprint: 47abeed583430846, size: 64, holdout: 1000, calibration: 1000}

shared:
  resnet50: &resnet50
    dataset: tiny
    network: denoising
    options: {depths: [3, 4, 6, 3], small_images: true}
    eps: 4/255
    augmentation: crop_flip
    label_smoothing: 0.1
    epochs: 20
    batch_size: 256
    learning_rate: 0.002
    alpha_learning_rate: 0.001
  scored: &scored {images: 2000, defenders: {MP: {}}, draws: 4}
  pgd: &pgd {<<: *scored, objective: untargeted, step: 0.25}
  fgsm: &fgsm {<<: *pgd, steps: 1, step: 1}
  deterministic: &deterministic
    clean: {defenders: {MP: {}}, draws: 4}
    fgsm: *fgsm
    pgd: *pgd
    strongest: {<<: *scored, objective: robust_accuracy}
    pgd_250_steps: {<<: *pgd, steps: 250, images: 1000}
  stochastic: &stochastic
    <<: *deterministic
    fgsm_eot: {<<: *fgsm, eot: 25}
    pgd_eot: {<<: *pgd, eot: 25}
    agreement: {objective: agreement, images: 500}
    muted_clean: {defenders: {MP: {}}, mute: both}
    muted_pgd: {<<: *pgd, mute: both, draws: 1}
  checklist: &checklist {objective: checklist, images: 300, queries: 1000, source: base_4_seed1}
  costs: &costs {sensitive: 10, miss: 200, false_alarm: 5, within_sensitive: 2, within_insensitive: 1}
  defenders: &defenders {MP: {}, MC: {costs: *costs}, MC calibrated: {costs: *costs, temperature: calibrated}}
  cost_attacks:
    - &random {objective: random_target, step: 0.1}
    - &target {objective: insensitive_target, step: 0.1, costs: *costs}
    - &maximin {objective: maximin, step: 0.1, costs: *costs}
    - &search {objective: robust_cost, costs: *costs, defenders: *defenders}

models:
  base_4:
    train: *resnet50
    commit_weights: false
    attacks:
      <<: *deterministic
      clean: {}
      calibration: {split: calibration}
      random_target: *random
      random_target_calibrated: {<<: *random, temperature: calibrated}
      cost_target: *target
      cost_target_calibrated: {<<: *target, temperature: calibrated}
      maximin: *maximin
      maximin_calibrated: {<<: *maximin, temperature: calibrated}
      dearest_target: {<<: *target, objective: dearest_target}
      untargeted: {objective: untargeted, step: 0.1, defenders: *defenders}
      aware_paper_steps: {objective: label_aware, step: 0.1, costs: *costs, temperature: calibrated, defenders: *defenders}
      search: {<<: *search, temperature: calibrated}
      search_mp: {<<: *search, rule: most_probable}
      checklist: *checklist
  base_4_seed1:
    train: {<<: *resnet50, seed: 1}
    commit_weights: false
    attacks:
      <<: *deterministic
      clean: {defenders: *defenders}
      calibration: {split: calibration}
      random_target: {<<: *random, source: base_4, defenders: *defenders}
      cost_target: {<<: *target, source: base_4, defenders: *defenders}
      maximin: {<<: *maximin, source: base_4, defenders: *defenders}
  w_layer_4:
    train: {<<: *resnet50, pni: {layers: '*conv*'}}
    commit_weights: false
    attacks: {<<: *stochastic, checklist: *checklist}
  w_channel_4:
    train: {<<: *resnet50, pni: {layers: '*conv*', granularity: channel}}
    commit_weights: false
    attacks: *stochastic
  w_element_4:
    train: {<<: *resnet50, pni: {layers: '*conv*', granularity: element}}
    commit_weights: false
    attacks: *stochastic
  a_layer_4:
    train: {<<: *resnet50, pni: {layers: '*conv*', site: activations}}
    commit_weights: false
    attacks: {<<: *stochastic, checklist: *checklist}
  a_channel_4:
    train: {<<: *resnet50, pni: {layers: '*conv*', site: activations, granularity: channel}}
    commit_weights: false
    attacks: *stochastic
