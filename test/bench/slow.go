package main

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
	"drayage.dev/drayage/test/internal/harness"
)

// slowReaders has 500 nodes that are each due a full frame of tasks, and never read.
func slowReaders(t harness.T) []row {
	const nodes = 500
	cloud, labels := harness.NewCluster(t).NewCloudcore(t), map[string]string{"slow": "true"}
	var callers []*harness.Caller
	for i := range nodes {
		callers = append(callers, cloud.JoinedCaller(t, fmt.Sprint("slow-", i), labels))
	}
	cloud.Cluster.BulkyTasks(t, "default", labels, 10)
	wake.Sleep(t.Context(), settleTime)
	before := rssAnon(cloud.PID())
	var last *messages.Conn
	peak := peakMemory(t, cloud.PID(), func() {
		for _, caller := range callers {
			last = caller.Connect()
		}
		wake.Sleep(t.Context(), 10*time.Second)
	})
	var frame messages.HubFrame
	harness.Must(t, last.Receive(&frame))
	return []row{{"500 nodes that do not read 8 MiB each", "", fmt.Sprintf("%.0f MB more", peak-before), (peak - before) * megabyte / nodes / float64(proto.Size(&frame)), 0.25, "%.2f× what waits"}}
}
