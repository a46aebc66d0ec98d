# Training and attacks: `dvc repro data/dvc.yaml`, or `dvc repro data/dvc.yaml:attack@base_8`.
# Each command makes only the records that are stale. Outputs persist, or DVC would delete a record
# before a stage that might fail. A training record holds the digest of its weights.
vars:
  # Each model's file under params/. It needs the record of any model that it starts from, or whose
  # attacks are transferred to it.
  - model_inputs:
      resnext: {file: costs, needs: params/common.yaml}
      resnet_denoise: {file: costs, needs: data/runs/training/resnext.npz}
      resnet_baseline: {file: costs, needs: data/runs/training/resnext.npz}
      cost_trained_0: {file: costs, needs: data/runs/training/resnext.npz}
      cost_trained_1: {file: costs, needs: data/runs/training/resnext.npz}
      cost_trained_4: {file: costs, needs: data/runs/training/resnext.npz}
      cost_trained_16: {file: costs, needs: data/runs/training/resnext.npz}
      cost_scratch_4: {file: costs, needs: data/runs/training/resnext.npz}
      cost_scratch_16: {file: costs, needs: params/common.yaml}
      base_8: {file: pni, needs: data/runs/training/base_4.npz}
      base_4: {file: pni, needs: params/common.yaml}
      w_layer_8: {file: pni, needs: data/runs/training/base_8.npz}
      a_layer_8: {file: pni, needs: data/runs/training/base_8.npz}
      w_channel_8: {file: pni, needs: params/common.yaml}
      w_element_8: {file: pni, needs: params/common.yaml}
      a_channel_8: {file: pni, needs: params/common.yaml}
      w_layer_4: {file: pni, needs: params/common.yaml}
      w_channel_4: {file: pni, needs: params/common.yaml}
      w_element_4: {file: pni, needs: params/common.yaml}
      a_layer_4: {file: pni, needs: params/common.yaml}
      a_channel_4: {file: pni, needs: params/common.yaml}
      base_8_seed1: {file: pni, needs: params/common.yaml}
      base_8_seed2: {file: pni, needs: params/common.yaml}
      w_layer_8_seed1: {file: pni, needs: params/common.yaml}
      w_layer_8_seed2: {file: pni, needs: params/common.yaml}
      branch_base_seed0: {file: pni, needs: data/runs/training/base_4.npz}
      branch_base_seed1: {file: pni, needs: data/runs/training/base_4.npz}
      branch_base_seed2: {file: pni, needs: data/runs/training/base_4.npz}
      branch_w_layer_seed0: {file: pni, needs: data/runs/training/base_4.npz}
      branch_w_layer_seed1: {file: pni, needs: data/runs/training/base_4.npz}
      branch_w_layer_seed2: {file: pni, needs: data/runs/training/base_4.npz}
      branch_a_layer_seed0: {file: pni, needs: data/runs/training/base_4.npz}
      branch_a_layer_seed1: {file: pni, needs: data/runs/training/base_4.npz}
      branch_a_layer_seed2: {file: pni, needs: data/runs/training/base_4.npz}
      longer_base: {file: pni, needs: data/runs/training/base_8.npz}
      longer_base_seed1: {file: pni, needs: data/runs/training/base_8.npz}
      longer_base_seed2: {file: pni, needs: data/runs/training/base_8.npz}
      dose_1: {file: pni, needs: data/runs/training/a_layer_8.npz}
      dose_1_75: {file: pni, needs: data/runs/training/a_layer_8.npz}
      dose_2_5: {file: pni, needs: data/runs/training/a_layer_8.npz}
      dose_2_5_seed1: {file: pni, needs: data/runs/training/a_layer_8.npz}
      dose_2_5_seed2: {file: pni, needs: data/runs/training/a_layer_8.npz}
      dose_2_5_eot: {file: pni, needs: data/runs/training/a_layer_8.npz}
      dose_3_25: {file: pni, needs: data/runs/training/a_layer_8.npz}
      deit_base_2: {file: pni, needs: params/common.yaml}
      deit_base_4: {file: pni, needs: params/common.yaml}
      deit_layer_2: {file: pni, needs: params/common.yaml}
      deit_channel_2: {file: pni, needs: params/common.yaml}
      deit_element_2: {file: pni, needs: params/common.yaml}
      deit_layer_4: {file: pni, needs: params/common.yaml}
      deit_channel_4: {file: pni, needs: params/common.yaml}
      deit_element_4: {file: pni, needs: params/common.yaml}
      deit_base_4_seed1: {file: pni, needs: params/common.yaml}
      deit_dosed_4: {file: pni, needs: params/common.yaml}
      smoothed_plain: {file: smoothing, needs: data/runs/training/base_8.npz}
      smoothed_seed0: {file: smoothing, needs: data/runs/training/base_8.npz}
      smoothed_seed1: {file: smoothing, needs: data/runs/training/base_8.npz}
      smoothed_seed2: {file: smoothing, needs: data/runs/training/base_8.npz}
      smoothed_longer_seed0: {file: smoothing, needs: data/runs/training/smoothed_seed0.npz}
      smoothed_cifar100: {file: smoothing, needs: data/runs/training/resnext.npz}
      perceptron_surrogate: {file: zoo, needs: params/common.yaml}
      perceptron_a: {file: zoo, needs: data/runs/training/perceptron_surrogate.npz}
      perceptron_b: {file: zoo, needs: data/runs/training/perceptron_surrogate.npz}
      perceptron_c: {file: zoo, needs: data/runs/training/perceptron_surrogate.npz}
      perceptron_d: {file: zoo, needs: data/runs/training/perceptron_surrogate.npz}
      skin_plain: {file: skin, needs: params/common.yaml}
      skin_robust: {file: skin, needs: params/common.yaml}
      skin_robust_seed1: {file: skin, needs: params/common.yaml}
      imagenet_resnet18: {file: imagenet, needs: params/common.yaml}

stages:
  train:
    foreach: ${model_inputs}
    do:
      wdir: ..
      cmd: advcost train ${key} --only-stale
      deps:
        - params/${item.file}.yaml
        - params/common.yaml
        - ${item.needs}
        - tools/advcost_study/versions.py
      params: [datasets]
      outs:
        - data/runs/training/${key}.npz: {cache: false, persist: true}

  attack:
    foreach: ${model_inputs}
    do:
      wdir: ..
      cmd: advcost attack ${key}
      deps:
        - data/runs/training/${key}.npz
        - params/${item.file}.yaml
        - params/common.yaml
        - ${item.needs}
        - tools/advcost_study/versions.py
      outs:
        - data/runs/${key}: {cache: false, persist: true}
