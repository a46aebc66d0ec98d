wrong_miss_cost:
  source: "new: cost knowledge"
  text: An attacker whose miss cost is wrong by up to ten times changes the mean cost by under 0.2
  above: -0.2
  below: 0.2
no_matrix:
  source: "new: cost knowledge"
  text: An attacker with no cost matrix causes a lower cost than one with the true matrix (per image)
understated:
  source: "new: cost knowledge"
  text: A defender that assumes a quarter of the true miss cost has a higher worst-case cost (per image)
revealed:
  source: "new: cost knowledge"
  text: In most trials, {count} decisions reveal exactly the sensitive classes (% of trials)
  above: 50
infer_then_attack:
  source: "new: infer then attack"
  text: With graded costs inferred from {count} decisions, the attack causes a higher cost than untargeted PGD (per image)
