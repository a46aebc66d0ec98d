presets:
  perceptron_training:
    {dataset: digits, network: perceptron, augmentation: none, eps: 24/255, epochs: 100, batch_size: 64, learning_rate: 0.003}
  detectors: {objective: detectors, images: 500, queries: 1000, source: perceptron_surrogate}
  zoo_runs:
    exact: {objective: exact_accuracy, images: 500}
    zoo_none: {use: detectors}
    # For developing a check
    "zoo_scale_{s}": {matrix: {s: [1.5, 10, 1000]}, use: detectors, wrapper: {family: scale, strength: "{s}"}}
    "zoo_bias_{s}": {matrix: {s: [0.3, 1.5, 10]}, use: detectors, wrapper: {family: bias, strength: "{s}"}}
    "zoo_logit_noise_{s}": {matrix: {s: [0.1, 1, 3]}, use: detectors, wrapper: {family: logit_noise, strength: "{s}"}}
    # For scoring it
    "zoo_zero_{s}": {matrix: {s: [0.02, 0.2, 1]}, use: detectors, wrapper: {family: zero, strength: "{s}"}}
    "zoo_backward_noise_{s}": {matrix: {s: [0.3, 3, 20]}, use: detectors, wrapper: {family: backward_noise, strength: "{s}"}}
    "zoo_oscillation_{s}": {matrix: {s: [1.0e-5, 0.001, 0.3]}, use: detectors, wrapper: {family: oscillation, strength: "{s}"}}
    # These change decisions, so they have no exact accuracy.
    "zoo_quantisation_{s}": {matrix: {s: [0.004, 0.125]}, use: detectors, wrapper: {family: quantisation, strength: "{s}"}}
    "zoo_input_noise_{s}": {matrix: {s: [0.02, 0.2]}, use: detectors, wrapper: {family: input_noise, strength: "{s}"}}
    "zoo_vote_{s}": {matrix: {s: [0.02, 0.2]}, use: detectors, wrapper: {family: vote, strength: "{s}"}}

models:
  perceptron_surrogate:
    train: {use: perceptron_training, seed: 9, options: {width: 32}}
    attacks: {clean: {objective: clean, images: 500}}
  "perceptron_{variant}":
    matrix:
      variant:
        a: {train: {seed: 0}}
        b: {train: {seed: 1, options: {width: 12}}}
        c: {train: {seed: 2, eps: 16/255}}
        d: {train: {seed: 4, eps: 20/255, options: {width: 20}}}
    train: {use: perceptron_training}
    attacks: {use: zoo_runs}
