---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: edgenodes.drayage.dev
spec:
  group: drayage.dev
  names:
    categories:
    - drayage
    kind: EdgeNode
    listKind: EdgeNodeList
    plural: edgenodes
    singular: edgenode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Connected")].status
      name: Connected
      type: string
    - jsonPath: .status.runtime.name
      name: Runtime
      type: string
    - jsonPath: .status.conditions[?(@.type=="Staging")].status
      name: Staging
      type: string
    - jsonPath: .status.disk.usedPercent
      name: Disk%
      type: integer
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.platform
      name: Platform
      priority: 1
      type: string
    - jsonPath: .status.connection.address
      name: Address
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          EdgeNode is a joined device. Deleting it drops the device's connection and
          frees the name.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: EdgeNodeSpec is set at enrolment.
            properties:
              publicKey:
                description: |-
                  PublicKey is the device's key, in PKIX form and base64. The name belongs
                  to this key until the EdgeNode is deleted.
                maxLength: 2048
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: the key cannot change; delete the EdgeNode and join again
                  rule: self == oldSelf
              registries:
                description: |-
                  Registries are where the device's Podman looked for short names when it joined: hosts, and the repositories
                  of aliases that have another name. The depot may read these at private addresses. The node cannot change them.
                items:
                  maxLength: 512
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
            required:
            - publicKey
            type: object
          status:
            description: EdgeNodeStatus is what the node last said of itself.
            properties:
              caHash:
                description: CAHash is the SHA-256 of the CA that the node trusts.
                type: string
              conditions:
                description: Conditions holds Connected, RuntimeReady, Staging, Cloned,
                  PolicyEnforced, Supported and Held.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connection:
                description: Connection is the node's latest connection, open or not.
                properties:
                  address:
                    description: Address is where the hub saw the connection come
                      from.
                    type: string
                  hub:
                    description: Hub is the cloudcore process at the other end, as
                      its Lease names it.
                    type: string
                  run:
                    description: Run names the start of edgecore that made the connection.
                    type: string
                  sequence:
                    description: Sequence rises with each connection of this node.
                      The highest one counts.
                    format: int64
                    type: integer
                required:
                - hub
                - sequence
                type: object
              disk:
                description: Disk is the filesystem that holds the runtime's images.
                properties:
                  availableBytes:
                    description: AvailableBytes is the space that is free for use.
                    format: int64
                    type: integer
                  maxUsedPercent:
                    description: MaxUsedPercent is the ceiling above which the node
                      does not pull.
                    format: int32
                    type: integer
                  usedBytes:
                    description: UsedBytes is the space in use.
                    format: int64
                    type: integer
                  usedPercent:
                    description: UsedPercent is the share in use, as df counts it.
                    format: int32
                    type: integer
                required:
                - availableBytes
                - maxUsedPercent
                - usedBytes
                - usedPercent
                type: object
              joinFlags:
                description: |-
                  JoinFlags are those that the device was joined with, but for the hub, the token, the name and the labels.
                  A pinned key stands there as a file that is named after it.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              notSharing:
                description: NotSharing says why a node that has a site does not listen
                  for the others, unless a policy has turned that off.
                type: string
              peerAddresses:
                description: PeerAddresses are where the node listens for the others
                  of its site.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              platform:
                description: Platform is the device's operating system and architecture.
                type: string
              policy:
                description: |-
                  Policy is the strictest of the NodePolicies that selected the node when it
                  was last connected.
                properties:
                  allowedNamespaces:
                    description: AllowedNamespaces are those that every policy allows,
                      and cloudcore's own.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  billingDay:
                    description: BillingDay is that of the policy with the lowest
                      allowance, or else of the first that sets one.
                    format: int32
                    type: integer
                  billingTimeZone:
                    description: BillingTimeZone is that policy's, or without a billing
                      day that of the policy with the lowest allowance.
                    type: string
                  conflict:
                    description: Conflict names the policies if one says Hub and another
                      Registry.
                    type: string
                  deltas:
                    description: Deltas is false if any policy says so, and else unset.
                    type: boolean
                  diskMaxUsedPercent:
                    description: DiskMaxUsedPercent is the lowest.
                    format: int32
                    type: integer
                  logLevel:
                    description: LogLevel is edgecore's. Unset means info. Of several,
                      the one that logs most counts.
                    enum:
                    - debug
                    - info
                    - warn
                    - error
                    type: string
                  maxBytesPerSecond:
                    description: MaxBytesPerSecond is the lowest.
                    format: int64
                    type: integer
                  monthlyBytes:
                    description: MonthlyBytes is the lowest.
                    format: int64
                    type: integer
                  names:
                    description: Names of those NodePolicies.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  partialMaxAge:
                    description: PartialMaxAge is the running time for which a half-fetched
                      image that no job wants is kept. Unset means 24h. Of several,
                      the longest counts.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be hours, minutes and seconds, such as 72h or
                        1h30m
                      rule: self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$')
                    - message: must be from 1s to ten years
                      rule: duration(self) >= duration('1s') && duration(self) <=
                        duration('87600h')
                  peerPort:
                    description: PeerPort is where such a node listens, on its private
                      addresses. Unset means 10102. Of several, the lowest counts.
                    format: int32
                    maximum: 65535
                    minimum: 1024
                    type: integer
                  reclaimAfter:
                    description: ReclaimAfter is how long an image that may be reclaimed
                      must go unused first. Unset means 6h. Of several, the longest
                      counts.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be hours, minutes and seconds, such as 72h or
                        1h30m
                      rule: self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$')
                    - message: must be from 1s to ten years
                      rule: duration(self) >= duration('1s') && duration(self) <=
                        duration('87600h')
                  schedules:
                    description: Schedules must each have a window open for a transfer
                      to run.
                    items:
                      description: Schedule is one policy's windows.
                      properties:
                        timeZone:
                          description: TimeZone of the windows.
                          type: string
                        windows:
                          description: Windows, each as "Mon,Tue 22:00-06:00", or
                            with no days for every day.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - timeZone
                      - windows
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  sharing:
                    description: Sharing, if false, keeps a node that has a site from
                      listening for the others. Of several policies, false wins.
                    type: boolean
                  signedImages:
                    description: SignedImages are the patterns of all rules on signatures.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  siteMonthlyBytes:
                    description: SiteMonthlyBytes is the lowest.
                    format: int64
                    type: integer
                  source:
                    description: Source is Hub if any policy says so, and else Registry
                      if any does.
                    enum:
                    - Auto
                    - Registry
                    - Hub
                    type: string
                required:
                - names
                type: object
              protocol:
                description: Protocol is the version of the link's protocol that edgecore
                  speaks.
                format: int64
                type: integer
              runtime:
                description: Runtime is the node's container runtime.
                properties:
                  name:
                    description: Name, such as containerd.
                    type: string
                  runsPods:
                    description: RunsPods means that the device has a kubelet, whether
                      or not that has a Node.
                    type: boolean
                  sandboxImage:
                    description: SandboxImage is the pause image, from which it starts
                      each Pod.
                    type: string
                  version:
                    description: Version as the runtime gives it.
                    type: string
                type: object
              takeovers:
                description: Takeovers are the sign of a cloned device.
                properties:
                  count:
                    description: Count of them.
                    format: int32
                    type: integer
                  lastTime:
                    description: LastTime is that of the latest.
                    format: date-time
                    type: string
                required:
                - count
                - lastTime
                type: object
              unreachablePeers:
                description: UnreachablePeers are some nodes of its site that did
                  not answer when it last tried.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              usage:
                description: Usage is there while the node has a monthly allowance.
                properties:
                  bytes:
                    description: Bytes so far in that month.
                    format: int64
                    type: integer
                  month:
                    description: Month, such as 2030-01.
                    type: string
                required:
                - bytes
                - month
                type: object
              version:
                description: Version of edgecore.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
