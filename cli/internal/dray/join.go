package dray

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// findEdgecore looks only beside dray, since an edgecore on PATH may be KubeEdge's.
func findEdgecore() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "edgecore"))
	if err != nil {
		return "", errors.New("there is no edgecore beside dray for the service to run; put it there, or run edgecore join")
	}
	return path, nil
}
