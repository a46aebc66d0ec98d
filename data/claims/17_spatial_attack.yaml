beats_most_probable:
  source: "new: spatial attack"
  text: On every grid, the calibrated minimum-cost rule costs less than the most-probable rule (saving per image)
beats_constant:
  source: "new: spatial attack"
  text: On every grid, the calibrated minimum-cost rule costs less than the best constant decision (saving per image)
