// Command file-target is a plain version 1 target whose count is a number in a file.
// Like a target that drains nodes, it blocks in Scale and is not ready meanwhile.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"tidewright.example/pb"
)

type target struct {
	plugin.NetRPCUnsupportedPlugin
	pb.UnimplementedBasePluginServiceServer
	pb.UnimplementedTargetPluginServiceServer
	scaling atomic.Int32
}

func (t *target) PluginInfo(context.Context, *pb.PluginInfoRequest) (*pb.PluginInfoResponse, error) {
	return &pb.PluginInfoResponse{Name: "file-target", Type: pb.PluginType_PLUGIN_TYPE_TARGET}, nil
}

func (t *target) SetConfig(context.Context, *pb.SetConfigRequest) (*pb.SetConfigResponse, error) {
	return &pb.SetConfigResponse{}, nil
}

func (t *target) Status(_ context.Context, request *pb.StatusRequest) (*pb.StatusResponse, error) {
	if t.scaling.Load() > 0 {
		return &pb.StatusResponse{Ready: false}, nil
	}
	text, err := os.ReadFile(request.Config["path"])
	if err != nil {
		return nil, fmt.Errorf("`path` must name a file that holds a count: %w", err)
	}
	count, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return &pb.StatusResponse{Ready: true, Count: count}, err
}

func (t *target) Scale(_ context.Context, request *pb.ScaleRequest) (*pb.ScaleResponse, error) {
	count := request.GetAction().GetCount()
	if count == -1 { // a dry run
		return &pb.ScaleResponse{}, nil
	}
	if text := request.Config["takes"]; text != "" {
		takes, err := time.ParseDuration(text)
		if err != nil {
			return nil, fmt.Errorf("`takes`: %w", err)
		}
		t.scaling.Add(1)
		defer t.scaling.Add(-1)
		time.Sleep(takes)
	}
	return &pb.ScaleResponse{}, os.WriteFile(request.Config["path"], fmt.Appendln(nil, count), 0o644)
}

func (t *target) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	pb.RegisterBasePluginServiceServer(server, t)
	pb.RegisterTargetPluginServiceServer(server, t)
	return nil
}

func (t *target) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, link *grpc.ClientConn) (any, error) {
	return link, nil
}

func main() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  1,
			MagicCookieKey:   "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
		},
		Plugins:    plugin.PluginSet{"target": &target{}},
		GRPCServer: plugin.DefaultGRPCServer,
	})
}
