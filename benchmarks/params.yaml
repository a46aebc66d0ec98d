# The networks that the benchmarks train. None of them had a part in tuning the search.
output: ../scratch/benchmarks

datasets:
  cifar10: {source: cifar10, path: ../data/raw/cifar10, fingerprint: 8e9727e1b8f8e90e, holdout: 500}
  cifar100: {source: cifar100, path: ../data/raw/cifar100, fingerprint: 66696e4602b75261, holdout: 500}
  mnist: {source: folder, path: ../scratch/benchmarks/audits/mnist, size: 28, holdout: 100}
  animals: {source: folder, path: ../scratch/benchmarks/audits/animals, size: 64, holdout: 100}

shared:
  tuned: &tuned {network: resnet18.a1_in1k, options: {pretrained: true}, learning_rate: 0.002, batch_size: 64}
  ten: &ten {dataset: cifar10, network: 'networks.py:build_small_network', options: {classes: 10}, epochs: 3}
  hundred: &hundred {<<: *ten, dataset: cifar100, options: {classes: 100}}

models:
  plain_10: {train: *ten}
  plain_100: {train: *hundred}
  trained_100: {train: {<<: *hundred, start_from: plain_100, epochs: 1, eps: 4/255}}
  brief_resnet: {train: {<<: *tuned, dataset: cifar100, epochs: 1, images: 12800}}
  mnist_small: {train: {<<: *ten, dataset: mnist, augmentation: crop}}
  cifar10_small: {train: {<<: *ten, epochs: 12}}
  animals_resnet: {train: {<<: *tuned, dataset: animals, epochs: 4}}
