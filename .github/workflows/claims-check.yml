# Tells the reviewer what a pull request does to workspaces, and marks the mistakes in its claims. It has no cloud identity.
name: Check workspace claims

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: cellfence-claims-${{ github.ref }}
  cancel-in-progress: false

jobs:
  check:
    name: Claims
    if: vars.CELLFENCE_ACTION_IMAGE != '' && vars.CELLFENCE_CLAIMS != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read # to check out the pull request
      pull-requests: write # to keep one comment on it
    env:
      IMAGE: ${{ vars.CELLFENCE_ACTION_IMAGE }}
    defaults:
      run:
        shell: bash
    steps:
      # The test merge, and its first parent, which is the base branch.
      - name: Check out the pull request
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 2
          persist-credentials: false

      - name: Say what merging will do
        if: github.event_name == 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          docker run --rm --env GH_TOKEN --env GITHUB_API_URL --env GITHUB_REPOSITORY \
            --volume "$PWD:/checkout:ro" --workdir /checkout "$IMAGE" claims diff --base HEAD^ --comment "$NUMBER" |
            tee -a "$GITHUB_STEP_SUMMARY"

      - name: Check the claims
        env:
          CLAIMS: ${{ vars.CELLFENCE_CLAIMS }}
        run: |
          read -ra paths <<<"$CLAIMS"
          docker run --rm --network none --env GITHUB_ACTIONS --volume "$PWD:/checkout:ro" --workdir /checkout \
            "$IMAGE" claims check -- "${paths[@]}"
