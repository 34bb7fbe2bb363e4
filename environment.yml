# The dependencies of pyproject.toml, from conda-forge. A test checks that the two agree.
name: evgram
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - cloudpickle>=3.0
  - filelock>=3.16
  - folium>=0.17
  - hypothesis>=6.100
  - ipyevents>=2.0.2
  - ipywidgets>=8.1
  - joblib>=1.5
  - jupyterlab>=4.0
  - matplotlib-base>=3.10
  - nbclient>=0.10
  - nbformat>=5.10
  - nbval>=0.11
  - numpydoc>=1.8
  - numba>=0.61.2
  - numpy>=2.2
  - osmnx>=2.0
  - pandas>=2.2.2
  - papermill>=2.6
  - pillow>=10.3
  - platformdirs>=4.0
  - py-opencv>=4.11
  - pyproj>=3.6
  - psutil>=5.9
  - pytest>=8.0
  - pyyaml>=6.0
  - scikit-image>=0.24
  - scikit-learn>=1.7
  - scipy>=1.13
  - shapely>=2.1
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - pip
