# The dependencies come from pip, because conda-forge lags behind the releases that evgram needs.
name: evgram
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - .[test]
