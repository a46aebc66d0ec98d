1a_clean:
  source: "popovic: table 1a"
  text: Every noisy ResNet is more accurate than its baseline on clean images (points)
  published: 0.3 or more
1a_fgsm:
  source: "popovic: table 1a"
  text: Every noisy ResNet is more accurate than its baseline under FGSM (points)
  published: 3.1 or more
1a_pgd:
  source: "popovic: table 1a"
  text: Every noisy ResNet is more accurate than its baseline under PGD (points)
  published: 1.2 or more
1a_eot:
  source: "popovic: table 1a"
  text: EoT lowers every noisy ResNet's accuracy under PGD (points)
  published: 7.0 or more
1a_pgd_eot:
  source: "popovic: table 1a"
  text: Every noisy ResNet is less accurate than its baseline under PGD with EoT (points)
  published: 2.7 or more
  negate: true
1b_clean:
  source: "popovic: table 1b"
  text: Every noisy DeiT-S is more accurate than its baseline on clean images (points)
  published: 0.9 or more
  without_premise: These networks learnt too little noise to test it.
1b_fgsm:
  source: "popovic: table 1b"
  text: Every noisy DeiT-S is more accurate than its baseline under FGSM (points)
  published: 3.4 or more
  without_premise: These networks learnt too little noise to test it.
1b_pgd:
  source: "popovic: table 1b"
  text: Every noisy DeiT-S is more accurate than its baseline under PGD (points)
  published: 2.1 or more
  without_premise: These networks learnt too little noise to test it.
1b_eot:
  source: "popovic: table 1b"
  text: EoT lowers every noisy DeiT-S's accuracy under PGD (points)
  published: 3.4 or more
  without_premise: These networks learnt too little noise to test it.
1b_pgd_eot:
  source: "popovic: table 1b"
  text: Every noisy DeiT-S is less accurate than its baseline under PGD with EoT (points)
  published: 1.1 or more
  negate: true
  without_premise: These networks learnt too little noise to test it.
equal_attacks:
  source: "new: equal attacks"
  text: When all face robust_accuracy, every noisy ResNet is more accurate than its baseline (points)
overestimate:
  source: "new: equal attacks"
  text: PGD overestimates each baseline's accuracy more than PGD with EoT does its noisy ResNets' (points)
seeds:
  source: "popovic: table 1a"
  text: Averaged over seeds, layerwise weight noise lowers the accuracy under PGD with EoT (points)
  published: 6.4, one seed
  negate: true
fixed_clean:
  source: "popovic: table 1b"
  text: With fixed alpha, DeiT-S is more accurate than its baselines on clean images (points)
  published: 0.9 or more
  without_premise: The network has too little noise, or the effect is smaller than the gap between two baselines.
fixed_pgd:
  source: "popovic: table 1b"
  text: With fixed alpha, DeiT-S is more accurate than its baselines under PGD (points)
  published: 2.1 or more
  without_premise: The network has too little noise, or the effect is smaller than the gap between two baselines.
fixed_pgd_eot:
  source: "popovic: table 1b"
  text: With fixed alpha, DeiT-S is less accurate than its baselines under PGD with EoT (points)
  published: 1.1 or more
  negate: true
  without_premise: The network has too little noise, or the effect is smaller than the gap between two baselines.
fixed_eot:
  source: "popovic: table 1b"
  text: With fixed alpha, EoT lowers DeiT-S's accuracy under PGD (points)
  published: 3.4 or more
  without_premise: The network has too little noise to test it.
