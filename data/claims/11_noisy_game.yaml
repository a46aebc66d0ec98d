with_eot:
  source: "new: noisy game"
  text: The {network} has a lower equilibrium cost than its baseline, against an attacker with EoT (saving per image)
without_eot:
  source: "new: noisy game"
  text: The {network} has a lower equilibrium cost than its baseline, against an attacker without EoT (saving per image)
tries_accuracy:
  source: "new: resubmission"
  text: With {tries} tries against decisions from {source}, noise lowers the accuracy (points)
  negate: true
tries_cost:
  source: "new: resubmission"
  text: With {tries} tries against decisions from {source}, noise raises the cost (per image)
