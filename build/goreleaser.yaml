# The programs, archives and packages of a release. dist.sh runs it.
version: 2
project_name: drayage
dist: dist/.work/out
snapshot:
  version_template: "{{ .Env.SEMVER }}"

builds:
  - &program
    id: dray
    binary: dray
    main: ./cli/cmd/dray
    targets: &targets [linux_amd64, linux_arm64, linux_arm_7]
    env: [CGO_ENABLED=0]
    tags: [grpcnotrace]
    ldflags: -s -w -extldflags=-static -X drayage.dev/drayage/internal/version.Version={{ .Env.VERSION }} -X drayage.dev/drayage/internal/version.Committed={{ .Env.COMMITTED }}
  - {<<: *program, id: dray-laptop, targets: [darwin_amd64, darwin_arm64, windows_amd64], ldflags: "-s -w -X drayage.dev/drayage/internal/version.Version={{ .Env.VERSION }}"}
  - {<<: *program, id: cloudcore, binary: cloudcore, main: ./cloud/cmd/cloudcore}
  - {<<: *program, id: join-once, binary: join-once, main: ./edge/cmd/join-once}
  - <<: *program
    id: edgecore
    binary: edgecore
    main: ./edge/cmd/edgecore
    env:
      - CGO_ENABLED=1
      - CC={{ if eq .Arch "amd64" }}x86_64-linux-gnu{{ else if eq .Arch "arm64" }}aarch64-linux-gnu{{ else }}arm-linux-gnueabihf{{ end }}-gcc

archives:
  - ids: [dray, edgecore, cloudcore]
    name_template: "drayage_{{ .Version }}_{{ .Os }}_{{ .Arch }}{{ with .Arm }}v{{ . }}{{ end }}"
    wrap_in_directory: true
    builds_info: &root {owner: root, group: root}
    files:
      - {src: LICENSE, info: *root}
      - {src: README.md, info: *root}
      - {src: docs, info: *root}
      - {src: examples, info: *root}
      - {src: build/crds, info: *root}
      - {src: build/rbac.yaml, info: *root}
      - {src: dist/.work/kubectl-dray, strip_parent: true, info: *root}
  - {id: laptop, ids: [dray-laptop], name_template: "dray_{{ .Version }}_{{ .Os }}_{{ .Arch }}", files: [LICENSE], format_overrides: [{goos: windows, formats: [zip]}]}

nfpms:
  - ids: [dray, edgecore]
    formats: [deb]
    file_name_template: "drayage_{{ .Version }}_{{ .Arch }}{{ if .Arm }}hf{{ end }}"
    maintainer: The Drayage project
    description: Puts container images on edge nodes before they are needed
    license: Apache-2.0
    section: admin
    recommends: [ca-certificates]
    # dray join runs the edgecore beside it, whichever is first on PATH.
    bindir: /usr/lib/drayage
    contents:
      - {type: symlink, src: ../lib/drayage/edgecore, dst: /usr/bin/edgecore}
      - {type: symlink, src: ../lib/drayage/dray, dst: /usr/bin/dray}
      - {type: symlink, src: ../lib/drayage/dray, dst: /usr/bin/kubectl-dray}
      - {src: LICENSE, dst: /usr/share/doc/drayage/copyright}
    scripts:
      postinstall: build/deb/postinst
      preremove: build/deb/prerm

# dist.sh sums the images and the chart too.
checksum:
  disable: true
