overconfident:
  source: "hartnett: figure 4"
  text: The network is overconfident (mean confidence minus accuracy)
  published: T = 1.124
scaling:
  source: "hartnett: figure 4"
  text: Temperature scaling lowers the expected calibration error on held-out images (decrease)
  published: "0.039"
