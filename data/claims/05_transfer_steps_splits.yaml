transfer:
  source: "hartnett: table 3"
  text: Transferred maxi-min raises the cost on both networks, under both rules (per image)
  published: 0.98 or more
transfer_beats_targeted:
  source: "hartnett: table 3"
  text: Transferred maxi-min causes a higher cost than the transferred targeted attacks (per image)
  published: 0.59 or more
transfer_is_weaker:
  source: "hartnett: table 3"
  text: Maxi-min adds more cost to the network that it attacks than to another (per image)
  published: 0.04 or more
more_steps:
  source: "hartnett: figure 3"
  text: More steps raise the cost that maxi-min causes, under both rules (last point minus first)
  published: plotted
cost_targets:
  source: "hartnett: figure 3"
  text: With many steps, cost targets cause a higher cost than random targets, under both rules
  published: plotted
advantage_shrinks:
  source: "hartnett: figure 3"
  text: Against minimum-cost decisions, more steps shrink maxi-min's advantage over cost targets
  published: plotted
still_strongest:
  source: "hartnett: figure 3"
  text: With many steps, maxi-min still causes the highest cost for most-probable decisions
  published: plotted
splits:
  source: "hartnett: table 2"
  text: On every split, calibrated maxi-min costs the calibrated defender more than any targeted attack
  published: one split
