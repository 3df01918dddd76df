# Has the broker plan, and never apply, a fence of every cell, so that trouble shows on a quiet day.
name: Check that every cell can be fenced

on:
  schedule:
    - cron: "17 6 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: cellfence-doctor
  cancel-in-progress: false

jobs:
  doctor:
    name: Doctor
    if: vars.CELLFENCE_BROKER_URL != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read # to compare the broker's commit with this one
      id-token: write # to prove to Google and the broker which workflow this is
    steps:
      - name: Check out the action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Ask the broker
        uses: ./
        with:
          mode: doctor
          fence_commit: ${{ github.sha }}
          broker_url: ${{ vars.CELLFENCE_BROKER_URL }}
          workload_identity_provider: ${{ vars.CELLFENCE_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.CELLFENCE_DOCTOR_SERVICE_ACCOUNT }}
