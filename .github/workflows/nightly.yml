name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  deep:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        environment: [jax, torch, tensorflow, paddle, lightning, accelerate, transformers, deepspeed, megatron, timm]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: tox -- --profile deep
        env:
          TOXENV: ${{ matrix.environment }}
          # No constraints, so the newest releases.
          STEPSPEC_CONSTRAINTS: /dev/null
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report-${{ matrix.environment }}
          path: reports/*.json

  history:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The oldest JAX here has no wheels for a later one.
          python-version: "3.11"
      - run: python -m pip install tox
      - run: tox -e history

  # The commands of docs/evidence.md, on the pinned releases.
  evidence:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        command:
          - tox -e patched-jax,patched-torch,patched-tensorflow,patched-paddle,patched-trainers
          - tox -e tests
          - STEPSPEC_PROFILE=deep tox -e tests -- tests/suite/test_no_false_alarm.py
          - tox -e jax,tensorflow,paddle -- --seeds 10
          - tox -e torch,lightning,accelerate -- --seeds 10
          - tox -e transformers,deepspeed,megatron,timm -- --seeds 10
          - tox -e mutation
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - run: bash -c "$COMMAND"
        env:
          COMMAND: ${{ matrix.command }}

  site:
    # A new failure is what the site is there to show.
    if: ${{ !cancelled() }}
    needs: deep
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
          merge-multiple: true
          path: reports
      - run: python -m pip install tox
      - run: tox -e report -- --markdown reports/summary.md
      - run: cat reports/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-pages-artifact@v3
        with:
          path: reports/site
      - id: deploy
        uses: actions/deploy-pages@v4
