# From the clone's root: conda env create -f environment.yml
name: tkgbook
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.14
  - gensim=4.4.0
  - pip
  - pip:
      - -c constraints.txt
      - -e .[test]
