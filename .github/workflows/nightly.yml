name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly-${{ github.ref }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    timeout-minutes: 330
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Run this part of the full tier
        # Short of the job's limit, so that the results so far are still uploaded.
        timeout-minutes: 300
        env:
          SHARD: ${{ matrix.index }}/${{ strategy.job-total }}
        run: ./run pytest --tier full -n auto --no-lowering-cache --shard "$SHARD" --report out
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.index }}
          path: out
          overwrite: true
          retention-days: 7

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge the shards
        # A missing or unfinished shard fails this step, which still shows what there is.
        run: |
          status=0
          ./run etconform report shards/* --out report || status=$?
          cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
          exit "$status"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
          overwrite: true
      - name: Require each declared operator to be executed or explained
        if: ${{ !cancelled() }}
        run: |
          ./run etconform coverage report --strict \
            --target u55 --target u65 --target u85 --target tosa_fp --target tosa_int \
            --target xnnpack --target xnnpack_int8 --target xnnpack_dynamic --target portable
      - name: Fetch the last report of a whole run
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          runs=$(gh run list --workflow nightly.yml --branch "$GITHUB_REF_NAME" \
            --status completed --limit 10 --json databaseId --jq '.[].databaseId')
          for run in $runs; do
            if gh run download "$run" --name report --dir "night-$run" &&
              ./run etconform report "night-$run"; then
              mv "night-$run" last
              break
            fi
          done
      - name: Compare with it
        if: ${{ !cancelled() }}
        run: |
          if [ -d last ]; then
            ./run etconform diff last report --markdown >> "$GITHUB_STEP_SUMMARY"
          else
            echo "There is no earlier report to compare with." >> "$GITHUB_STEP_SUMMARY"
          fi
