plain:
  source: "new: skin lesions"
  text: Under attack, the plain network costs more than the best constant decision, if a miss costs {miss} (per image)
trained:
  source: "new: skin lesions"
  text: Under attack, the adversarially trained network costs less than the best constant decision (per image)
minimum_cost:
  source: "new: skin lesions"
  text: Under attack, that network's minimum-cost decisions cost less than its most-probable ones (per image)
