# The broker's commit must equal the fence commit, so every merge bakes and deploys a broker. If another merge follows
# the fence commit, the broker moves on too: give the newer SHA to the fence workflow.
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
      service: ${{ vars.CELLFENCE_BROKER_SERVICE }}
      image: ${{ vars.CELLFENCE_BROKER_IMAGE }}
      base: ${{ vars.CELLFENCE_BROKER_BASE_IMAGE }}
      base_variable: CELLFENCE_BROKER_BASE_IMAGE
      identity_provider: ${{ vars.CELLFENCE_WORKLOAD_IDENTITY_PROVIDER }}
      deployer: ${{ vars.CELLFENCE_DEPLOYER_SERVICE_ACCOUNT }}
      summary: The broker is at COMMIT. Give that as the fence commit.
