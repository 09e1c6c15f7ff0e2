// Package version names this build.
package version

// Version is set by the linker.
var Version = "devel"
