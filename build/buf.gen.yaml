version: v2
inputs:
  - directory: pkg/messages
plugins:
  - local: protoc-gen-go
    out: pkg/messages
    opt: paths=source_relative
