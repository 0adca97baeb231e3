// Command host drives any plugin through HashiCorp's go-plugin library, as nomad-autoscaler does.
//
//	host PLUGIN < calls
//
// Each input line is a method and its request in protobuf's JSON, such as `SetConfig {"config": {}}`.
// Each output line is the reply, or {"error": CODE, "message": TEXT}.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"tidewright.example/pb"
)

type method struct {
	path           string
	request, reply proto.Message
}

var methods = map[string]method{
	"PluginInfo": {pb.BasePluginService_PluginInfo_FullMethodName, &pb.PluginInfoRequest{}, &pb.PluginInfoResponse{}},
	"SetConfig":  {pb.BasePluginService_SetConfig_FullMethodName, &pb.SetConfigRequest{}, &pb.SetConfigResponse{}},
	"Query":      {pb.APMPluginService_Query_FullMethodName, &pb.QueryRequest{}, &pb.QueryResponse{}},
	"Run":        {pb.StrategyPluginService_Run_FullMethodName, &pb.RunRequest{}, &pb.RunResponse{}},
	"Status":     {pb.TargetPluginService_Status_FullMethodName, &pb.StatusRequest{}, &pb.StatusResponse{}},
	"Scale":      {pb.TargetPluginService_Scale_FullMethodName, &pb.ScaleRequest{}, &pb.ScaleResponse{}},
}

type connector struct{ plugin.NetRPCUnsupportedPlugin }

func (connector) GRPCServer(*plugin.GRPCBroker, *grpc.Server) error {
	return errors.New("this is a host")
}

func (connector) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, link *grpc.ClientConn) (any, error) {
	return link, nil
}

func invoke(link *grpc.ClientConn, line string) ([]byte, error) {
	name, request, _ := strings.Cut(line, " ")
	call, known := methods[name]
	if !known {
		return nil, fmt.Errorf("there is no method %q", name)
	}
	if err := protojson.Unmarshal([]byte(request), call.request); err != nil {
		return nil, err
	}
	if err := link.Invoke(context.Background(), call.path, call.request, call.reply); err != nil {
		return json.Marshal(map[string]string{"error": status.Code(err).String(), "message": status.Convert(err).Message()})
	}
	// An action's meta has no type URL, so protobuf's JSON cannot show it.
	if reply, isRun := call.reply.(*pb.RunResponse); isRun && reply.Action != nil {
		reply.Action.Meta = nil
	}
	return protojson.Marshal(call.reply)
}

func run(path string) error {
	// go-plugin hands os.Stdin to the plugin, so it gets another.
	calls := bufio.NewScanner(os.Stdin)
	os.Stdin, _ = os.Open(os.DevNull)
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion:  1,
			MagicCookieKey:   "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
			MagicCookieValue: "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
		},
		Plugins:          plugin.PluginSet{"plugin": connector{}},
		Cmd:              exec.Command(path),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
	})
	defer client.Kill()
	protocol, err := client.Client()
	if err != nil {
		return err
	}
	link, err := protocol.Dispense("plugin")
	if err = errors.Join(err, protocol.Ping()); err != nil {
		return err
	}
	for calls.Scan() {
		reply, err := invoke(link.(*grpc.ClientConn), calls.Text())
		if err != nil {
			return err
		}
		fmt.Println(string(reply))
	}
	return calls.Err()
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: host PLUGIN < calls")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
