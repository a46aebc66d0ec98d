below_both:
  source: "new: equilibrium defence"
  text: The cost-trained defence's worst-case cost is below both the advised defender's and the constant decision's (per image)
twenty_percent:
  source: "new: equilibrium defence"
  text: The cost-trained defence costs at least 20% less than the better of those two (saving, %)
  above: 20
training_helps:
  source: "new: equilibrium defence"
  text: Cost training lowers the worst-case cost beyond what a higher temperature alone does (per image)
below_alarm:
  source: "new: equilibrium defence"
  text: The cost-trained defence's worst-case cost is below that of always raising the alarm, on either network (per image)
