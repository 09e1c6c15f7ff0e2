// Command dray is the operator's tool for Drayage.
package main

import (
	"os"

	"drayage.dev/drayage/cli/internal/dray"
	"drayage.dev/drayage/internal/command"
)

func main() { os.Exit(command.Main(dray.Command())) }
