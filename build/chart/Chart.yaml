apiVersion: v2
name: drayage
description: Puts container images on edge nodes before they are needed
type: application
# make dist sets the version and appVersion of the packaged chart.
version: 0.0.0
