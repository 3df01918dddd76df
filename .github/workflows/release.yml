# Releases the version in Cargo.toml. The tag goes on a new commit, outside the branch, whose action.yml names the
# action's image by digest. So a fence never waits for a Rust build, and the branch still builds from source.
name: Release

on:
  workflow_dispatch:

permissions: {}

concurrency:
  group: release
  cancel-in-progress: false

jobs:
  release:
    name: Build and publish
    if: github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write # to push the tag and create the release
      packages: write # to push the images
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95

      - name: Choose the tag
        id: version
        run: |
          tag=v$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "cellfence").version')
          if git show-ref --quiet --verify "refs/tags/$tag"; then
            echo "::error::$tag is already released. Raise the version in Cargo.toml."
            exit 1
          fi
          echo "tag=$tag" >>"$GITHUB_OUTPUT"

      - name: Build the archive
        run: scripts/release

      - name: Publish the images
        env:
          GH_TOKEN: ${{ github.token }}
          REPOSITORY: ${{ github.repository }}
          TAG: ${{ steps.version.outputs.tag }}
        run: |
          docker login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$GH_TOKEN"
          publish() {
            local image=ghcr.io/${REPOSITORY,,}/$1:$TAG
            docker build --file "$2" --tag "$image" "${@:3}" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$REPOSITORY" .
            docker push "$image"
            docker inspect --format '{{index .RepoDigests 0}}' "$image" >>dist/images.txt
          }
          publish action Dockerfile
          publish broker-base images/broker-base.Dockerfile
          publish workspaces-base images/broker-base.Dockerfile --target workspaces
          publish director images/director.Dockerfile

      - name: Pin the action, tag and release
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.version.outputs.tag }}
        run: |
          image=$(grep '/action@sha256:' dist/images.txt)
          sed -i "s|^  image: Dockerfile$|  image: docker://$image|" action.yml
          # This fails if nothing was replaced.
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Release $TAG" action.yml
          git tag "$TAG"
          gh auth setup-git
          git push origin "refs/tags/$TAG"
          sed 's/^/    /' dist/images.txt >"$RUNNER_TEMP/notes.md"
          mapfile -t assets < <(find dist -maxdepth 1 -type f)
          gh release create "$TAG" --verify-tag --title "$TAG" --notes-file "$RUNNER_TEMP/notes.md" "${assets[@]}"
