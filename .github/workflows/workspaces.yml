# Asks the workspaces service to reconcile the claims after a merge, and every hour to sync those that are due.
name: Reconcile and sync workspaces

on:
  push:
    branches: [main]
  schedule:
    - cron: "23 * * * *"
  workflow_dispatch:
    inputs:
      mode:
        description: What to do
        type: choice
        options: [sync, reconcile, forget]
        default: sync
      workspace:
        description: The name of one claim, or empty for all
        type: string
        required: false
      confirm:
        description: For forget only, "forget WORKSPACE"
        type: string
        required: false

permissions: {}

# A new run replaces one that waits in its group, so only runs that ask for the same thing share one.
concurrency:
  group: cellfence-workspaces-${{ github.ref }}-${{ github.event_name }}-${{ inputs.mode }}-${{ inputs.workspace }}
  cancel-in-progress: false

jobs:
  workspaces:
    name: Workspaces
    if: vars.CELLFENCE_WORKSPACES_URL != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 330
    permissions:
      contents: read # to compare the service's commit with this one
      id-token: write # to prove to Google and the service which workflow this is
    steps:
      - name: Check out the action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Ask the workspaces service
        uses: ./
        with:
          mode: ${{ inputs.mode || (github.event_name == 'push' && 'reconcile' || 'sync') }}
          workspace: ${{ inputs.workspace }}
          confirm: ${{ inputs.confirm }}
          timeout: 5h
          broker_url: ${{ vars.CELLFENCE_WORKSPACES_URL }}
          workload_identity_provider: ${{ vars.CELLFENCE_WORKSPACES_IDENTITY_PROVIDER }}
          service_account: ${{ vars.CELLFENCE_RECONCILER_SERVICE_ACCOUNT }}
