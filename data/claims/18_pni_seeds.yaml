net_effect:
  source: "new: pni net effect"
  text: Over seeds of fine-tuning, noise raises the accuracy under robust_accuracy ({noise}; points)
single_seed:
  source: "new: pni net effect"
  text: Trained from scratch, one seed's gain under robust_accuracy exceeds what images and seeds explain ({noise}; points)
