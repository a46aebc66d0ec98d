passes_five:
  source: "popovic: checklist"
  text: The noisy networks show none of the five signs of obfuscation (largest effect, in points)
  published: cited, not run
  above: -.inf
  below: 1
fails_eot:
  source: "popovic: checklist"
  text: EoT lowers the same networks' accuracy by over a point, so the five checks are not sufficient
  published: 7.0 or more
  above: 1
