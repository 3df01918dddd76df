# Marks the mistakes in a pull request's workspace claims. It has no identity and no network.
name: Check workspace claims

on:
  pull_request:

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
    steps:
      - name: Check out the pull request
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Check the claims
        env:
          IMAGE: ${{ vars.CELLFENCE_ACTION_IMAGE }}
          CLAIMS: ${{ vars.CELLFENCE_CLAIMS }}
        run: |
          read -ra paths <<<"$CLAIMS"
          docker run --rm --network none --env GITHUB_ACTIONS --volume "$PWD:/checkout:ro" --workdir /checkout \
            "$IMAGE" claims check -- "${paths[@]}"
