# Ships pull at night, slowly, and no more than their plan allows.
apiVersion: drayage.dev/v1alpha1
kind: NodePolicy
metadata:
  name: ships
spec:
  nodeSelector:
    matchLabels:
      kind: ship
  maxBytesPerSecond: 200Ki
  monthlyBytes: 5Gi
  timeZone: Europe/Oslo
  windows:
    - start: "22:00"
      end: "06:00"
    - days: [Sat, Sun]
      start: "00:00"
      end: "24:00"
  diskMaxUsedPercent: 70
  allowedNamespaces: [default]
