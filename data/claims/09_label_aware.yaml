twice:
  source: "new: label-aware ratio"
  text: With equal passes but other step sizes, the label-aware attack adds over twice the cost of the paper's best attack (ratio)
  above: 2
twice_everywhere:
  source: "new: label-aware ratio"
  text: The label-aware attack adds over twice the cost of the paper's attacks with equal steps too, and on every split of the classes (ratio)
  above: 2
twice_on_equal_terms:
  source: "new: label-aware ratio"
  text: If both have equal steps and may leave an image clean, the label-aware attack adds over twice what maxi-min does (ratio)
  above: 2
untargeted:
  source: "new: ratio to untargeted"
  text: The label-aware attack adds more cost than untargeted PGD with the same steps (ratio)
  above: 1
graded:
  source: "new: ratio to untargeted"
  text: With graded costs, the label-aware attack and robust_cost each add more cost than untargeted PGD (ratio)
  above: 1
worse_than_constant:
  source: "new: worse than constant"
  text: Under the label-aware attack, the calibrated minimum-cost rule costs more than the best constant decision (per image)
