#!/bin/sh
# Compiles the version 1 protos into one Go package.
set -eu
files="v1/shared.proto v1/base.proto v1/apm.proto v1/strategy.proto v1/target.proto"
options="module=tidewright.example"
for file in $files; do options="$options,M$file=tidewright.example/pb"; done
# shellcheck disable=SC2086
python3 -m grpc_tools.protoc -I ../../proto \
  --plugin=protoc-gen-go="$(go tool -n protoc-gen-go)" --go_out=. --go_opt="$options" \
  --plugin=protoc-gen-go-grpc="$(go tool -n protoc-gen-go-grpc)" --go-grpc_out=. --go-grpc_opt="$options" $files
