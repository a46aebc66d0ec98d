clean_cost:
  source: "hartnett: table 1"
  text: On clean images, minimum-cost decisions cost less than most-probable ones (saving per image)
  published: "4.09"
clean_accuracy:
  source: "hartnett: table 1"
  text: On clean images, minimum-cost decisions are less accurate than most-probable ones (points)
  published: "7.1"
maximin_cost:
  source: "hartnett: table 1"
  text: Maxi-min causes a higher cost than either targeted attack, under both rules (per image)
  published: 0.52 or more
maximin_accuracy:
  source: "hartnett: table 1"
  text: Maxi-min leaves the most-probable rule more accurate than the targeted attacks do (points)
  published: 3.1 or more
calibrated_clean:
  source: "hartnett: table 4"
  text: Calibration lowers the defender's cost on clean images (per image)
  published: "0.03"
calibrated_targeted:
  source: "hartnett: table 4"
  text: Calibration raises the defender's cost under the targeted attacks (per image)
  published: "0.27"
calibrated_maximin:
  source: "hartnett: table 4"
  text: Calibration lowers the defender's cost under maxi-min (per image)
  published: "0.12"
attacker_calibrates:
  source: "hartnett: table 5"
  text: Calibrated maxi-min costs an uncalibrated defender more than plain maxi-min does (per image)
  published: "0.66"
both_calibrate:
  source: "hartnett: table 6"
  text: Calibration lowers the defender's cost under calibrated maxi-min (per image)
  published: "0.77"
targets_agree:
  source: "hartnett: table 1"
  text: The two targeted attacks leave the most-probable rule the same accuracy, within a point
  published: "0.1"
  above: -1
  below: 1
