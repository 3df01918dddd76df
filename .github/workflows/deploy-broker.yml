# Bakes and deploys a broker when a merge changes cellfence.toml, a root of cells, or a file that such a root reads.
# Started by hand it always deploys, as an upgrade needs.
name: Deploy the broker

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

concurrency:
  group: cellfence-deploy-${{ github.ref }}
  cancel-in-progress: false

jobs:
  deploy:
    name: Deploy
    if: vars.CELLFENCE_BROKER_SERVICE != ''
    permissions:
      contents: read # to check out the commit
      pull-requests: read # to see who approved it
      id-token: write # to become the deployer
    uses: ./.github/workflows/bake-and-deploy.yml
    with:
      kind: broker
      service: ${{ vars.CELLFENCE_BROKER_SERVICE }}
      image: ${{ vars.CELLFENCE_BROKER_IMAGE }}
      base: ${{ vars.CELLFENCE_BROKER_BASE_IMAGE }}
      base_variable: CELLFENCE_BROKER_BASE_IMAGE
      identity_provider: ${{ vars.CELLFENCE_WORKLOAD_IDENTITY_PROVIDER }}
      deployer: ${{ vars.CELLFENCE_DEPLOYER_SERVICE_ACCOUNT }}
      summary: The broker is at COMMIT.
