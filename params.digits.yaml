# The whole chain in miniature, on scikit-learn's digits. Run it with `make demo`.
output: scratch/digits/data
figures: scratch/digits/figures
notebooks:
  00_summary: {}
  01_geometry: {}
  02_calibration: {model: denoising}
  03_cost_attacks: {model: denoising}
  04_game: {model: denoising, resamples: 200}
  06_pni_eot: {model: noisy, baseline: plain}
  08_checklist: {models: [noisy], baseline: plain}
  09_label_aware: {model: denoising}

datasets:
  digits: {source: digits, holdout: 100, calibration: 200}

shared:
  costs: &costs {sensitive: 2, miss: 20, false_alarm: 3}
  training: &training
    dataset: digits
    network: cifar_resnet
    options: {blocks: 1, width: 8}
    augmentation: none
    eps: 32/255
    epochs: 10
    batch_size: 64
    learning_rate: 0.02
  attacks:
    - &random {objective: random_target, step: 0.1}
    - &target {objective: insensitive_target, step: 0.1, costs: *costs}
    - &maximin {objective: maximin, step: 0.1, costs: *costs}
    - &aware {objective: label_aware, costs: *costs, temperature: calibrated, momentum: 0.5, decay: true}
    - &scored {images: 200, defenders: {MP: {}}, draws: 4}
    - &fgsm {<<: *scored, objective: untargeted, steps: 1, step: 1, restarts: 2, select: misclassified}
    - &pgd {<<: *fgsm, steps: 10, step: 0.25}
    - &checklist {objective: checklist, images: 100, queries: 200}

models:
  denoising:
    train:
      <<: *training
      network: denoising
      options: {depths: [1, 1], width: 8, inner: 16, groups: 2, denoise: block, small_images: true}
    attacks:
      calibration: {split: calibration}
      clean: {}
      random_target: *random
      random_target_calibrated: {<<: *random, temperature: calibrated}
      cost_target: *target
      cost_target_calibrated: {<<: *target, temperature: calibrated}
      maximin: *maximin
      maximin_calibrated: {<<: *maximin, temperature: calibrated}
      dearest_target: {<<: *target, objective: dearest_target}
      untargeted: {objective: untargeted, step: 0.1}
      maximin_our_steps: {<<: *aware, objective: maximin}
      aware_paper_steps: {<<: *aware, momentum: 0, decay: false, step: 0.1}
      aware: *aware
  plain:
    train: *training
    attacks: {clean: *scored, fgsm: *fgsm, pgd: *pgd, checklist: {<<: *checklist, source: denoising}}
  noisy:
    train: {<<: *training, pni: {}}
    attacks:
      clean: *scored
      fgsm: *fgsm
      fgsm_eot: {<<: *fgsm, eot: 5}
      pgd: *pgd
      pgd_eot: {<<: *pgd, eot: 5}
      checklist: {<<: *checklist, source: plain}
