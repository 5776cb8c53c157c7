# Builds an image from the projects' official releases of each supported Kubernetes, and tests it.
name: Official releases

on:
  schedule:
    - cron: "17 4 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: Kubernetes ${{ matrix.kubernetes }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { kubernetes: "1.35", etcd: "3.6", from: "1.34", runner: ubuntu-24.04 }
          - { kubernetes: "1.36", etcd: "3.6", from: "1.35", runner: ubuntu-24.04 }
          - { kubernetes: "1.36", etcd: "3.6", from: "1.35", runner: ubuntu-24.04-arm }
          - { kubernetes: "1.37", etcd: "3.7", from: "1.36", runner: ubuntu-24.04 }
    env:
      KUBERNETES: ${{ matrix.kubernetes }}
      ETCD: ${{ matrix.etcd }}
      FROM: ${{ matrix.from }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make release
      - name: Build this version and the one before it
        run: |
          printf 'name = "ci"\n[kubernetes]\nversion = "%s"\n' "$FROM" >old.toml
          printf 'name = "ci"\n[kubernetes]\nversion = "%s"\netcd-version = "%s"\n' "$KUBERNETES" "$ETCD" >new.toml
          for image in old new; do
            sudo target/release/kimg build "$image.toml" --format raw,update --out "out/$image"
          done
      - run: sudo target/release/kimg test out/new --from out/old --junit results/junit.xml --logs results
      - if: always()
        run: sudo sh -c 'mkdir -p results; cp *.lock results; chmod -R a+rX results'
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: kubernetes-${{ matrix.kubernetes }}-${{ runner.arch }}
          path: results
