# Bakes and deploys the workspaces service when a merge changes a claim or a file that one reads. This is apart from the
# broker's deploy because Google tells workflows by their file, and neither may become the other's deployer.
name: Deploy the workspaces service

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

concurrency:
  group: cellfence-deploy-workspaces-${{ github.ref }}
  cancel-in-progress: false

jobs:
  deploy:
    name: Deploy
    if: vars.CELLFENCE_WORKSPACES_SERVICE != ''
    permissions:
      contents: read # to check out the commit
      pull-requests: read # to see who approved it
      id-token: write # to become the deployer
    uses: ./.github/workflows/bake-and-deploy.yml
    with:
      kind: workspaces
      service: ${{ vars.CELLFENCE_WORKSPACES_SERVICE }}
      image: ${{ vars.CELLFENCE_WORKSPACES_IMAGE }}
      base: ${{ vars.CELLFENCE_WORKSPACES_BASE_IMAGE }}
      base_variable: CELLFENCE_WORKSPACES_BASE_IMAGE
      identity_provider: ${{ vars.CELLFENCE_WORKSPACES_IDENTITY_PROVIDER }}
      deployer: ${{ vars.CELLFENCE_WORKSPACES_DEPLOYER_SERVICE_ACCOUNT }}
      workspaces_url: ${{ vars.CELLFENCE_WORKSPACES_URL }}
      summary: The workspaces service is at COMMIT.
