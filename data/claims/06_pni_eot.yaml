hidden_gradients:
  source: "popovic: table 1a"
  text: EoT lowers the accuracy of a network with layerwise weight noise under PGD (points)
  published: "16.1"
equal_passes:
  source: "popovic: table 1a"
  text: With equal gradient passes, EoT leaves less accuracy than more steps of plain PGD (points)
  published: not tested
scaled_clean:
  source: "new: noise dose"
  text: At noise scale {scale}, the network is more accurate than its baseline on clean images (points)
scaled_pgd:
  source: "new: noise dose"
  text: At noise scale {scale}, the network is more accurate than its baseline under PGD (points)
scaled_pgd_eot:
  source: "new: noise dose"
  text: At noise scale {scale}, the network is less accurate than its baseline under PGD with EoT (points)
  negate: true
scaled_training:
  source: "new: noise dose"
  text: At noise scale {scale}, training against EoT raises the accuracy under EoT (points)
scaled_search:
  source: "new: noise dose"
  text: At noise scale {scale}, the network is less accurate than its baseline under robust_accuracy (points)
  negate: true
no_gain_left:
  source: "new: strongest attack"
  text: Under robust_accuracy, the network with layerwise weight noise is less accurate than its baseline (points)
  negate: true
