# The papers' own scale. It has never been run in full: see docs/scale.md.
output: data/imagenet
figures: data/imagenet/figures
notebooks:
  00_summary: {}
  02_calibration: {}
  03_cost_attacks: {}
  04_game: {}
  05_transfer_steps_splits: {}
  06_pni_eot: {model: w_layer_4, baseline: base_4}
  07_pni_tables: {resnet_eps: [2, 4]}
  08_checklist: {models: [w_layer_4, a_layer_4], baseline: base_4}
  09_label_aware: {}

datasets:
  imagenet: &imagenet
    {source: folder, path: data/raw/imagenet, classes: imagenet, stream: true, crop: 0.875, calibration: 5000}
  imagenet_deit: {<<: *imagenet, crop: 0.9, calibration: 0, holdout: 1000}
  imagenet100:
    <<: *imagenet
    calibration: 0
    holdout: 1000
    classes: [  # the subset of Popovic et al.
      n01496331, n01534433, n01558993, n01580077, n01644373, n01665541, n01693334, n01697457,
      n01729977, n01753488, n01773549, n01818515, n01833805, n01855672, n01910747, n01955084,
      n02011460, n02056570, n02087046, n02088632, n02093428, n02094114, n02095314, n02096051,
      n02097047, n02098286, n02099267, n02100236, n02102040, n02105412, n02105641, n02111277,
      n02111889, n02112350, n02113186, n02113978, n02114855, n02119789, n02128925, n02132136,
      n02231487, n02280649, n02443484, n02444819, n02486410, n02488291, n02526121, n02655020,
      n02667093, n02783161, n02825657, n02840245, n02871525, n03018349, n03032252, n03042490,
      n03197337, n03379051, n03394916, n03400231, n03481172, n03496892, n03633091, n03729826,
      n03764736, n03770679, n03794056, n03868242, n03935335, n03947888, n03976657, n04009552,
      n04041544, n04067472, n04118776, n04141975, n04258138, n04264628, n04266014, n04330267,
      n04355338, n04380533, n04398044, n04423845, n04442312, n04443257, n04493381, n04532106,
      n04597913, n07584110, n07614500, n07615774, n07717556, n07734744, n07753592, n07802026,
      n07860988, n07875152, n09332890, n10565667
    ]

shared:
  costs: &costs {sensitive: 100, miss: 200, false_alarm: 5, within_sensitive: 2, within_insensitive: 1}
  released: &released {dataset: imagenet, network: denoising, eps: 16/255}
  defenders: &defenders {MP: {}, MC: {costs: *costs}, MC calibrated: {costs: *costs, temperature: calibrated}}
  cost_attacks:
    - &random {objective: random_target, step: 0.1}
    - &target {objective: insensitive_target, step: 0.1, costs: *costs}
    - &maximin {objective: maximin, step: 0.1, costs: *costs}
    - &aware {objective: label_aware, costs: *costs, temperature: calibrated, momentum: 0.5, decay: true}
    - &long {images: 10000, steps: 1000, step: 1/16, snapshots: [10, 20, 50, 100, 200, 500, 1000], defenders: *defenders}
  white_box: &white_box
    calibration: {split: calibration}
    clean: {}
    random_target: *random
    random_target_calibrated: {<<: *random, temperature: calibrated}
    cost_target: *target
    cost_target_calibrated: {<<: *target, temperature: calibrated}
    maximin: *maximin
    maximin_calibrated: {<<: *maximin, temperature: calibrated}
    dearest_target: {<<: *target, objective: dearest_target}
    untargeted: {objective: untargeted, step: 0.1, defenders: *defenders}
    maximin_our_steps: {<<: *aware, objective: maximin, defenders: *defenders}
    aware_paper_steps: {<<: *aware, momentum: 0, decay: false, step: 0.1, defenders: *defenders}
    aware: {<<: *aware, defenders: *defenders}
    long_random_target: {<<: [*long, *random]}
    long_cost_target: {<<: [*long, *target]}
    long_maximin: {<<: [*long, *maximin]}
    long_maximin_calibrated: {<<: [*long, *maximin], temperature: calibrated}
  transfer: &transfer
    calibration: {split: calibration}
    clean: {defenders: *defenders}
    random_target: {<<: *random, source: resnext, defenders: *defenders}
    cost_target: {<<: *target, source: resnext, defenders: *defenders}
    maximin: {<<: *maximin, source: resnext, defenders: *defenders}

  resnet50: &resnet50
    dataset: imagenet100
    network: resnet50
    options: {drop_path_rate: 0.1}
    augmentation: deit
    label_smoothing: 0.1
    batch_size: 256
    epochs: 150
    learning_rate: 0.001
    alpha_learning_rate: 0.001
    warmup: 5/150
    first_rate: 0.1
    last_rate: 0.01
  deit: &deit
    <<: *resnet50
    dataset: imagenet_deit
    network: deit_small_patch16_224.fb_in1k
    options: {pretrained: true, drop_path_rate: 0.1}
    epochs: 20
    learning_rate: 0.00001
    alpha_learning_rate: 0.00001
    warmup: 0
    last_rate: 0.1
  layers: [&convs '*[!c]', &fc2 '*.fc2']  # the first is every layer but the classifier, fc
  drawn: &drawn {defenders: {MP: {}}, draws: 4}
  fgsm: &fgsm {<<: *drawn, objective: untargeted, steps: 1, step: 1, restarts: 5, select: misclassified}
  plain2: &plain2
    clean: *drawn
    fgsm: *fgsm
    pgd: &pgd2 {<<: *fgsm, steps: 10, step: 1/2}  # 1/255
  noisy2: &noisy2 {<<: *plain2, fgsm_eot: {<<: *fgsm, eot: 25}, pgd_eot: {<<: *pgd2, eot: 25}}
  deit2: &deit2 {<<: *plain2, fgsm_eot: {<<: *fgsm, eot: 5}, pgd_eot: {<<: *pgd2, eot: 5}}
  plain4: &plain4
    clean: *drawn
    fgsm: *fgsm
    pgd: &pgd4 {<<: *fgsm, steps: 10, step: 1/4}  # 1/255
  noisy4: &noisy4 {<<: *plain4, fgsm_eot: {<<: *fgsm, eot: 25}, pgd_eot: {<<: *pgd4, eot: 25}}
  deit4: &deit4 {<<: *plain4, fgsm_eot: {<<: *fgsm, eot: 5}, pgd_eot: {<<: *pgd4, eot: 5}}
  checklist: &checklist {objective: checklist, images: 1000, queries: 2000}

models:
  resnext:  # or any timm model: {<<: *released, network: NAME, options: {pretrained: true}}
    train:
      <<: *released
      options: {depths: [3, 4, 23, 3], inner: 256, groups: 32, denoise: block, weights: data/raw/X101-DenoiseAll.npz}
    attacks: *white_box
    commit_weights: false
  resnet_denoise:
    train: {<<: *released, options: {denoise: stage, weights: data/raw/R152-Denoise.npz}}
    attacks: *transfer
    commit_weights: false
  resnet_baseline:
    train: {<<: *released, options: {weights: data/raw/R152.npz}}
    attacks: *transfer
    commit_weights: false
  base_2:
    train: {<<: *resnet50, eps: 2/255}
    attacks: *plain2
    commit_weights: false
  w_layer_2:
    train: {<<: *resnet50, eps: 2/255, pni: {layers: *convs}}
    attacks: *noisy2
    commit_weights: false
  w_channel_2:
    train: {<<: *resnet50, eps: 2/255, pni: {layers: *convs, granularity: channel}}
    attacks: *noisy2
    commit_weights: false
  w_element_2:
    train: {<<: *resnet50, eps: 2/255, pni: {layers: *convs, granularity: element}}
    attacks: *noisy2
    commit_weights: false
  a_layer_2:
    train: {<<: *resnet50, eps: 2/255, pni: {layers: *convs, site: activations}}
    attacks: *noisy2
    commit_weights: false
  a_channel_2:
    train: {<<: *resnet50, eps: 2/255, pni: {layers: *convs, site: activations, granularity: channel}}
    attacks: *noisy2
    commit_weights: false
  base_4:
    train: {<<: *resnet50, eps: 4/255}
    attacks: {<<: *plain4, checklist: {<<: *checklist, source: base_2}}
    commit_weights: false
  w_layer_4:
    train: {<<: *resnet50, eps: 4/255, pni: {layers: *convs}}
    attacks: {<<: *noisy4, checklist: {<<: *checklist, source: base_4}}
    commit_weights: false
  w_channel_4:
    train: {<<: *resnet50, eps: 4/255, pni: {layers: *convs, granularity: channel}}
    attacks: *noisy4
    commit_weights: false
  w_element_4:
    train: {<<: *resnet50, eps: 4/255, pni: {layers: *convs, granularity: element}}
    attacks: *noisy4
    commit_weights: false
  a_layer_4:
    train: {<<: *resnet50, eps: 4/255, pni: {layers: *convs, site: activations}}
    attacks: {<<: *noisy4, checklist: {<<: *checklist, source: base_4}}
    commit_weights: false
  a_channel_4:
    train: {<<: *resnet50, eps: 4/255, pni: {layers: *convs, site: activations, granularity: channel}}
    attacks: *noisy4
    commit_weights: false
  deit_base_2:
    train: {<<: *deit, eps: 2/255}
    attacks: *plain2
    commit_weights: false
  deit_layer_2:
    train: {<<: *deit, eps: 2/255, pni: {layers: *fc2, granularity: layer}}
    attacks: *deit2
    commit_weights: false
  deit_channel_2:
    train: {<<: *deit, eps: 2/255, pni: {layers: *fc2, granularity: channel}}
    attacks: *deit2
    commit_weights: false
  deit_element_2:
    train: {<<: *deit, eps: 2/255, pni: {layers: *fc2, granularity: element}}
    attacks: *deit2
    commit_weights: false
  deit_base_4:
    train: {<<: *deit, eps: 4/255}
    attacks: *plain4
    commit_weights: false
  deit_layer_4:
    train: {<<: *deit, eps: 4/255, pni: {layers: *fc2, granularity: layer}}
    attacks: *deit4
    commit_weights: false
  deit_channel_4:
    train: {<<: *deit, eps: 4/255, pni: {layers: *fc2, granularity: channel}}
    attacks: *deit4
    commit_weights: false
  deit_element_4:
    train: {<<: *deit, eps: 4/255, pni: {layers: *fc2, granularity: element}}
    attacks: *deit4
    commit_weights: false
