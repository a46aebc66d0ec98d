usual_sensitivity:
  source: "new: checklist sensitivity"
  text: The five usual checks and EoT together detect over 95% of obfuscated models (%, mean over families)
  above: 95
improved_sensitivity:
  source: "new: checklist sensitivity"
  text: With the gradient test, the checks detect over 95% of obfuscated models in held-out families (%, mean over families)
  above: 95
usual_specificity:
  source: "new: checklist specificity"
  text: The five usual checks and EoT together pass over 95% of sound models (%, mean over families)
  above: 95
improved_specificity:
  source: "new: checklist specificity"
  text: With the gradient test, the checks pass over 95% of sound models in held-out families (%, mean over families)
  above: 95
equal_passes:
  source: "new: equal passes"
  text: On both noisy ResNets, plain PGD with as many passes as EoT recovers over half of EoT's effect (%)
  above: 50
