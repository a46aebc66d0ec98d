centre:
  source: "hartnett: figure 1"
  text: The most-probable rule's decision regions meet at the centre (each probability there)
  equals: 0.33333333
meeting_cost:
  source: "hartnett: figure 2"
  text: With the reconstructed matrix, the expected cost is 12/5 where the decision regions meet
  equals: 2.4
region_grows:
  source: "hartnett: figure 2"
  text: The decision region of the sensitive class grows under minimum-cost decisions (1 if so)
  equals: 1
peak_for_paper:
  source: "hartnett: figure 2"
  text: With the paper's costs, the maxi-min point is where the regions meet (difference in cost)
  equals: 0
peak_for_any:
  source: "hartnett: figure 2"
  text: With any costs, the maxi-min point is where the regions meet (difference in a counterexample)
  equals: 0
