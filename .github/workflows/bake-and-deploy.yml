# Google tells workflows by the file that started the run, so this one can only become its caller's deployer.
name: Bake and deploy a service

on:
  workflow_call:
    inputs:
      kind: { type: string, required: true } # broker or workspaces
      service: { type: string, required: true }
      image: { type: string, required: true }
      base: { type: string, required: true }
      base_variable: { type: string, required: true } # named if `base` has no digest
      identity_provider: { type: string, required: true }
      deployer: { type: string, required: true }
      workspaces_url: { type: string, default: "" } # where to wait for applies
      summary: { type: string, required: true } # COMMIT stands for the deployed commit

permissions: {}

jobs:
  deploy:
    name: Bake and deploy
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ inputs.kind == 'workspaces' && 330 || 15 }}
    permissions:
      contents: read # to check out the commit
      pull-requests: read # to see who approved it
      id-token: write # to become the deployer
    env:
      BASE: ${{ inputs.base }}
      IMAGE: ${{ inputs.image }}
      SERVICE: ${{ inputs.service }}
    steps:
      # The branch's tip and not the event's commit, so that a re-run cannot take the service back.
      - name: Check out the branch
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.ref }}
          fetch-depth: 0
          persist-credentials: false

      # A credentials file would land in the checkout, and only a clean one can be baked.
      - name: Become the deployer
        id: google
        uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          workload_identity_provider: ${{ inputs.identity_provider }}
          service_account: ${{ inputs.deployer }}
          token_format: access_token
          access_token_lifetime: 900s
          create_credentials_file: false

      - name: Log in to the registries
        env:
          TOKEN: ${{ steps.google.outputs.access_token }}
        run: |
          for registry in "${IMAGE%%/*}" "${BASE%%/*}"; do
            if [[ $registry == *-docker.pkg.dev ]]; then
              docker login --username oauth2accesstoken --password-stdin "$registry" <<<"$TOKEN"
            fi
          done

      # Baking runs the engine to download a root's remote modules and the providers of its lock file.
      - name: Take cellfence-ctl and the engine from the base image
        env:
          BASE_VARIABLE: ${{ inputs.base_variable }}
        run: |
          if [[ $BASE != *@sha256:* ]]; then
            echo "::error::Set the variable $BASE_VARIABLE to an image with its digest, NAME@sha256:..."
            exit 1
          fi
          container=$(docker create "$BASE")
          docker cp "$container:/usr/local/bin" "$RUNNER_TEMP/cellfence"
          docker rm "$container"

      - name: Pick the commit
        id: pick
        env:
          CLOUDSDK_AUTH_ACCESS_TOKEN: ${{ steps.google.outputs.access_token }}
          GITHUB_TOKEN: ${{ github.token }}
          KIND: ${{ inputs.kind }}
        run: |
          IFS=/ read -r _ project _ region _ name <<<"$SERVICE"
          deployed=$(gcloud run services describe "$name" --project "$project" --region "$region" \
            --format 'value(spec.template.spec.containers[0].image)')
          echo "deployed=$deployed" >>"$GITHUB_OUTPUT"
          flags=(--service "$KIND")
          if [[ $GITHUB_EVENT_NAME == push ]] && docker pull --quiet "$deployed"; then
            baked=$(docker inspect --format '{{index .Config.Labels "org.opencontainers.image.revision"}}' "$deployed")
            if [[ $baked =~ ^[0-9a-f]{40}$ ]]; then flags+=(--deployed "$baked"); fi
          fi
          commit=$("$RUNNER_TEMP/cellfence/cellfence-ctl" deploy-commit "${flags[@]}")
          echo "commit=$commit" >>"$GITHUB_OUTPUT"
          if [[ -n $commit ]]; then git checkout --quiet "$commit"; else echo "Nothing to deploy." >>"$GITHUB_STEP_SUMMARY"; fi

      # Then only a changed lock file makes the bake download a provider. The first deploy has nothing to take.
      - name: Take the providers from the deployed image
        if: steps.pick.outputs.commit != ''
        env:
          DEPLOYED: ${{ steps.pick.outputs.deployed }}
        run: |
          if container=$(docker create "$DEPLOYED"); then
            docker cp "$container:/opt/cellfence/providers" "$RUNNER_TEMP/providers" || echo "It has none of its own."
            docker rm "$container"
          fi

      - name: Bake the reviewed commit
        if: steps.pick.outputs.commit != ''
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KIND: ${{ inputs.kind }}
        run: |
          PATH=$RUNNER_TEMP/cellfence:$PATH
          engine=terraform
          if [[ -e $RUNNER_TEMP/cellfence/tofu ]]; then engine=tofu; fi
          cellfence-ctl bake --base "$BASE" --tag "$IMAGE:$(git rev-parse HEAD)" --builder docker --engine "$engine" \
            --service "$KIND" --provider-cache "$RUNNER_TEMP/providers"

      - name: Push it
        if: steps.pick.outputs.commit != ''
        run: docker push "$IMAGE:$(git rev-parse HEAD)"

      # A service that is down, bare or of an older release cannot answer, and must still be replaced.
      - name: Wait for applies in flight
        id: pause
        if: steps.pick.outputs.commit != '' && inputs.workspaces_url != ''
        continue-on-error: true
        uses: ./
        with:
          mode: pause
          timeout: 5h
          broker_url: ${{ inputs.workspaces_url }}
          workload_identity_provider: ${{ inputs.identity_provider }}
          service_account: ${{ inputs.deployer }}

      - name: Stop if an apply is still running
        if: steps.pause.outputs.reason == 'timed-out'
        run: |
          echo "::error::An apply is still running. Run this workflow again when it has ended."
          exit 1

      # The wait may have outlasted the first token.
      - name: Become the deployer again
        id: again
        if: steps.pause.outcome != 'skipped'
        uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          workload_identity_provider: ${{ inputs.identity_provider }}
          service_account: ${{ inputs.deployer }}
          token_format: access_token
          access_token_lifetime: 900s
          create_credentials_file: false

      - name: Deploy it by digest
        if: steps.pick.outputs.commit != ''
        env:
          CLOUDSDK_AUTH_ACCESS_TOKEN: ${{ steps.again.outputs.access_token || steps.google.outputs.access_token }}
          SUMMARY: ${{ inputs.summary }}
        run: |
          commit=$(git rev-parse HEAD)
          pushed=$(docker inspect --format '{{index .RepoDigests 0}}' "$IMAGE:$commit")
          IFS=/ read -r _ project _ region _ name <<<"$SERVICE"
          gcloud run services update "$name" --project "$project" --region "$region" --image "$pushed" --quiet
          echo "${SUMMARY/COMMIT/$commit}" >>"$GITHUB_STEP_SUMMARY"
