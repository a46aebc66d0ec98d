printed_value:
  source: "hartnett: table 2"
  text: The game in the paper's printed table has the value 3.39
  equals: 3.39
equilibrium:
  source: "hartnett: table 2"
  text: Calibrated minimum cost against calibrated maxi-min is the equilibrium (loss from deviating)
  published: "0.01"
attacker_dominant:
  source: "hartnett: table 2"
  text: Calibrated maxi-min is the attacker's best choice against every rule (its extra cost per image)
  published: "0.01"
defender_not_dominant:
  source: "hartnett: table 2"
  text: Under some attack, calibrated minimum cost costs more than uncalibrated minimum cost (per image)
  published: "0.27"
