# The report: `dvc repro`. It needs no torch, dataset or remote.
# Training and attacks are in data/dvc.yaml. No edge joins the two, so this one never starts them:
# `records` checks their results, and indexes those that each later stage reads.
stages:
  records:
    cmd: advcost check
    always_changed: true
    outs:
      - figures/inputs: {cache: false, persist: true}

  results:
    cmd: advcost results
    deps:
      - figures/inputs/results.json
      - lib/advcost/arrays.py
      - lib/advcost/calibration.py
      - lib/advcost/certificate.py
      - lib/advcost/costs.py
      - lib/advcost/intervals.py
      - tools/advcost_study/analysis/outcomes.py
      - tools/advcost_study/report/tables.py
      - tools/advcost_study/catalog.py
      - tools/advcost_study/config.py
      - tools/advcost_study/scoring.py
      - tools/advcost_study/study.py
    outs:
      - figures/results.csv: {cache: false, persist: true}

  notebook:
    foreach:  # each notebook, and its key in params.yaml
      01_geometry: geometry
      02_calibration: calibration
      03_cost_attacks: cost_attacks
      04_game: game
      05_transfer_steps_splits: transfer_steps_splits
      06_pni_eot: pni_eot
      07_pni_tables: pni_tables
      08_checklist: checklist
      09_label_aware: label_aware
      10_defence: defence
      11_noisy_game: noisy_game
      12_knowledge: knowledge
      13_skin_lesions: skin_lesions
      14_when_looking_pays: when_looking_pays
      15_certified_cost: certified_cost
      16_checklist_errors: checklist_errors
      17_spatial_attack: spatial_attack
      18_pni_seeds: pni_seeds
    do:
      cmd: advcost report ${key}
      deps:
        - notebooks/${key}.ipynb
        - figures/inputs/${key}.json
        - data/claims/${key}.yaml
        - data/published
        - lib/advcost/arrays.py
        - lib/advcost/calibration.py
        - lib/advcost/certificate.py
        - lib/advcost/checklist.py
        - lib/advcost/costs.py
        - lib/advcost/game.py
        - lib/advcost/intervals.py
        - lib/advcost/threat.py
        - lib/advcost/validation.py
        - tools/advcost_loaders/tables
        - tools/advcost_loaders/files.py
        - tools/advcost_loaders/schema.py
        - tools/advcost_study/analysis
        - tools/advcost_study/report
        - tools/advcost_study/catalog.py
        - tools/advcost_study/config.py
        - tools/advcost_study/notebook.py
        - tools/advcost_study/parameter_file.py
        - tools/advcost_study/presets.py
        - tools/advcost_study/records.py
        - tools/advcost_study/scoring.py
        - tools/advcost_study/study.py
        - tools/advcost_study/what_if.py
      params:
        - notebooks.${item}
      outs:
        - figures/${key}: {cache: false, persist: true}

  summary:
    cmd: advcost report 00_summary
    deps:
      - notebooks/00_summary.ipynb
      - tools/advcost_study/report
      - figures/01_geometry
      - figures/02_calibration
      - figures/03_cost_attacks
      - figures/04_game
      - figures/05_transfer_steps_splits
      - figures/06_pni_eot
      - figures/07_pni_tables
      - figures/08_checklist
      - figures/09_label_aware
      - figures/10_defence
      - figures/11_noisy_game
      - figures/12_knowledge
      - figures/13_skin_lesions
      - figures/14_when_looking_pays
      - figures/15_certified_cost
      - figures/16_checklist_errors
      - figures/17_spatial_attack
      - figures/18_pni_seeds
    outs:
      - figures/00_summary: {cache: false, persist: true}
      - figures/claims.csv: {cache: false, persist: true}

metrics:
  - figures/metrics.json

plots:
  - Mean cost of each rule under calibrated maxi-min:
      template: bar_horizontal
      x: {figures/04_game/table_2.csv: "maxi-min, calibrated"}
      y: {figures/04_game/table_2.csv: defender}
  - Mean cost under each attack:
      template: bar_horizontal
      x: {figures/09_label_aware/attacks.csv: "minimum cost, calibrated"}
      y: {figures/09_label_aware/attacks.csv: attack}
  - Gain in accuracy from noise:
      template: bar_horizontal
      x: {figures/06_pni_eot/headline.csv: "PNI's gain (points)"}
      y: {figures/06_pni_eot/headline.csv: attack}
  - figures/03_cost_attacks/costs.png
  - figures/14_when_looking_pays/selection.png
