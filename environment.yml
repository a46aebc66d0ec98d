# The libraries come from pip, because conda-forge lacks Python 3.15 builds of some.
name: advcost
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[torch,pipeline,lab,site,test]
