# Tells the reviewer which cells a pull request fences or brings back, and fails if the set-up could not fence them.
name: Check a fence commit

on:
  pull_request:

permissions: {}

concurrency:
  group: cellfence-check-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: Fence set and set-up
    if: vars.CELLFENCE_ACTION_IMAGE != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read # to check out the pull request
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

      - name: Compare the fence sets
        env:
          FILES: ${{ vars.CELLFENCE_FENCE_SET_FILES }}
          VARIABLE: ${{ vars.CELLFENCE_FENCE_SET_VARIABLE || 'relay_gce_fenced_cells' }}
        run: |
          read -ra files <<<"${FILES:?Set the variable CELLFENCE_FENCE_SET_FILES to the tfvars files with a fence set}"
          fence_set() {
            git show "$1" | docker run --rm --interactive --network none "$IMAGE" fence-set --variable "$VARIABLE" -
          }
          for file in "${files[@]}"; do
            after=$(fence_set "HEAD:$file")
            # A pull request must be able to add the file, or to mend it.
            before=$(fence_set "HEAD^:$file") || before=
            fenced=$(comm -13 <(sort <<<"$before") <(sort <<<"$after") | xargs)
            unfenced=$(comm -23 <(sort <<<"$before") <(sort <<<"$after") | xargs)
            printf '### %s\n\n- Added to the fence set: %s\n- Taken out of it: %s\n\n' \
              "$file" "${fenced:-none}" "${unfenced:-none}" | tee -a "$GITHUB_STEP_SUMMARY"
          done

      - name: Check the set-up
        run: docker run --rm --network none --volume "$PWD:/checkout:ro" --workdir /checkout "$IMAGE" doctor
