uniform:
  source: "new: when looking pays"
  text: With a random {fraction} of inputs attacked at its usual eps, each network on the map costs less than the best constant decision (saving per image)
  negate: true
chosen:
  source: "new: attacker selection"
  text: With {fraction} of inputs picked by the attacker at its usual eps, each network on the map costs less than the best constant decision (saving per image)
  negate: true
all_attacked:
  source: "new: when looking pays"
  text: With every input attacked at the map's smallest eps, each network costs less than the best constant decision (saving per image)
  negate: true
wide:
  source: "new: when looking pays"
  text: With 1,000 classes, robust_cost causes a higher cost than each of the paper's six attacks (per image)
few_attacked:
  source: "new: attacker selection"
  text: "{task}: with 0.1% or 1% of inputs attacked and T chosen on held-out images, the rule costs less than the best constant decision under every selection (saving per image)"
  negate: true
many_attacked:
  source: "new: attacker selection"
  text: "{task}: with 10% or all inputs attacked and T chosen on held-out images, the rule costs less than the best constant decision under every selection (saving per image)"
  negate: true
