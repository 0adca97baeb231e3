// Package examples holds a Go plugin and a Go host. `go generate` writes the package pb that they share,
// and needs the protoc that Python's grpcio-tools has.
package examples

//go:generate sh generate.sh
