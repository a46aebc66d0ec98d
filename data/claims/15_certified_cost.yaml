below_constant:
  source: "new: certified cost"
  text: The smoothed minimum-cost rule's certified cost is below the best constant decision's (saving, %)
thirty_percent:
  source: "new: certified cost"
  text: The smoothed minimum-cost rule's certified cost is at least 30% below the best constant decision's (saving, %)
  above: 30
five_times:
  source: "new: certified cost"
  text: The plurality vote's certified cost is over five times that of the smoothed minimum-cost rule (ratio)
  above: 5
no_violation:
  source: "new: certified bracket"
  text: No attack reaches a decision that the certificate excludes (violations)
  equals: 0
hundred_classes:
  source: "new: certified cost"
  text: On CIFAR-100, the certified cost is below the best constant decision's (% of the constant's cost)
  above: -.inf
  below: 100
