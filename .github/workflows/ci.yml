name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  autoscaler:
    name: ${{ matrix.autoscaler }}, Ray ${{ matrix.ray }}, Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        autoscaler: [v1, v2]
        ray: ["2.52", "2.61"]
        include:
          - { ray: "2.52", python: "3.10", pins: --constraint .ci/oldest-ray.txt }
          - { ray: "2.61", python: "3.13" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: >-
          make test
          PIP_ARGS="'ray==${{ matrix.ray }}.*' ${{ matrix.pins }}"
          PYTEST_ARGS="--fakecluster-autoscaler=${{ matrix.autoscaler }}"

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install '.[test,lint]'
      - run: ruff check && ruff format --check && mypy && lint-imports

  helm:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ray-project/kuberay
          ref: feeaf72facab4881ba2b179248bb67315634e229
          path: kuberay
      - run: make test PYTEST_ARGS="-m helm"
        env:
          KUBERAY_CHART: kuberay/helm-chart/ray-cluster
