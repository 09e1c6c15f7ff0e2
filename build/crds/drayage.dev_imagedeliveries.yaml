---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: imagedeliveries.drayage.dev
spec:
  group: drayage.dev
  names:
    categories:
    - drayage
    kind: ImageDelivery
    listKind: ImageDeliveryList
    plural: imagedeliveries
    singular: imagedelivery
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.desired
      name: Nodes
      type: integer
    - jsonPath: .status.active
      name: Active
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ImageDelivery puts images on edge nodes. Each ImagePrePullJob and
          ImagePullJob owns one, and it can be written directly.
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
            description: ImageDeliverySpec says which images go to which nodes, and
              how.
            properties:
              activeDeadlineSeconds:
                description: |-
                  ActiveDeadlineSeconds ends the delivery this long after its start, and
                  fails the nodes that have not finished. Unset means no deadline.
                format: int64
                minimum: 1
                type: integer
              anyPlatform:
                description: |-
                  AnyPlatform delivers an image that is not built for the node's platform,
                  for emulation or because it is mislabelled. It may be set on a delivery
                  that a job or a workload owns.
                type: boolean
              attemptTimeoutSeconds:
                description: |-
                  AttemptTimeoutSeconds limits one attempt at one image, counted in the
                  same way. 0 or unset means no limit.
                format: int32
                minimum: 0
                type: integer
              canary:
                description: |-
                  Canary selects the nodes that go first. The others start once all of these have
                  succeeded. It may be set on a delivery that a job or a workload owns.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              cancelRun:
                description: |-
                  CancelRun, when it equals status.run, fails the nodes that have not
                  finished, and ends a kept delivery and any hold too. An edit of the work makes another
                  run. It may be set on a delivery that a job or a workload owns.
                maxLength: 64
                type: string
              checkOnly:
                description: |-
                  CheckOnly asks each node's runtime for the images and pulls nothing. One
                  that is not there fails with ImageMissing.
                type: boolean
              checks:
                description: |-
                  Checks to pass before a pull: cpu and mem must be at most 80% used. The
                  node's disk ceiling holds whether or not disk is listed.
                items:
                  description: Check is a condition that a node must meet before it
                    pulls.
                  enum:
                  - disk
                  - cpu
                  - mem
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              estimate:
                description: Estimate has each node say what a pull of each missing
                  image would take, and pulls nothing.
                type: boolean
              failureTolerance:
                description: |-
                  FailureTolerance is the share of nodes, from "0" (the default) to "1",
                  that may fail without failing the delivery.
                maxLength: 20
                type: string
                x-kubernetes-validations:
                - message: must be a decimal from 0 to 1, such as 0.05
                  rule: self.matches(r'^(0?\.[0-9]+|0|1(\.0+)?)$')
              holdFor:
                description: |-
                  HoldFor is the longest that a node pins an image, and brings it back, while no container has used it.
                  Unset means 720h, and 0s no hold. It may be set on a delivery that a job owns.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at least 1s, such as 72h, or 0s for
                    no hold
                  rule: duration(self) >= duration('1s') || duration(self) == duration('0s')
              ifNotPresent:
                description: IfNotPresent names those of the images to which Always
                  does not apply, such as a pause image.
                items:
                  maxLength: 512
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              imagePullPolicy:
                description: |-
                  ImagePullPolicy is IfNotPresent (the default), or Always to ask the
                  registry even when the node has the image. With keep, Always follows the tags at refreshInterval.
                enum:
                - IfNotPresent
                - Always
                type: string
              images:
                description: Images to put on each node, in this order.
                items:
                  description: Image is an image reference, written as in a Pod.
                  maxLength: 512
                  type: string
                  x-kubernetes-validations:
                  - message: must be an image reference such as registry.example.com/shop/till:1.2,
                      with a lower-case path and no scheme or spaces
                    rule: self.matches(r'^([a-zA-Z0-9.:\[\]-]+/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:[a-f0-9]+)?$')
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              keep:
                description: |-
                  Keep makes the delivery last until it is deleted. Each node pins the
                  images and pulls again any that goes missing, with or without a hub, and
                  so keeps the registry's credentials.
                type: boolean
              keepPrevious:
                description: |-
                  KeepPrevious is how many earlier releases of the series a node keeps once it has this one. It removes the
                  images that Drayage has brought for older ones, unless something uses them. Unset means that all stay.
                  A kept delivery is a series by itself. It may be set on a delivery that a job or a workload owns.
                format: int32
                minimum: 0
                type: integer
              maxNodesPerSite:
                description: |-
                  MaxNodesPerSite is the most nodes that work at once at each site. It may
                  be set on a delivery that a job or a workload owns.
                format: int32
                minimum: 1
                type: integer
              maxSites:
                description: |-
                  MaxSites is the most sites at which nodes work at once. A node without a
                  site counts as one. It may be set on a delivery that a job or a workload owns.
                format: int32
                minimum: 1
                type: integer
              minReady:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  MinReady is the count or the percentage of nodes, such as "98%", at which the condition
                  MinReady turns true. It may be set on a delivery that a job or a workload owns.
                maxLength: 16
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count of at least 1, or a percentage such as
                    98%
                  rule: 'type(self) == int ? self >= 1 : self.matches(r''^[0-9]+(\.[0-9]+)?%$'')'
              nodeNames:
                description: NodeNames lists EdgeNodes. One that has not joined fails
                  with NodeNotFound.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 10000
                type: array
                x-kubernetes-list-type: atomic
              nodeSelector:
                description: |-
                  NodeSelector selects EdgeNodes by their own labels and those of the Node
                  of the same name. An empty selector selects every node.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              offlineTimeout:
                description: |-
                  OfflineTimeout is how long a node may stay away before it fails, such as
                  "72h". Unset means cloudcore's --offline-timeout, 24h by default. The node still gets the images when it returns.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at least 1s, such as 90m or 72h
                  rule: duration(self) >= duration('1s')
              parallelism:
                description: |-
                  Parallelism is the most nodes that work at once. Unset means no limit,
                  and 0 lets no further node start.
                format: int32
                minimum: 0
                type: integer
              pauseAfterCanary:
                description: PauseAfterCanary keeps the others waiting after that,
                  until it is unset. It may be set wherever canary may.
                type: boolean
              paused:
                description: |-
                  Paused stops transfers and keeps their bytes. A node that has had a kept
                  image still repairs it. It may be set on a delivery that a job or a workload owns.
                type: boolean
              placement:
                description: Placement selects the joined nodes on which a Pod could
                  run.
                properties:
                  nodeAffinity:
                    description: NodeAffinity is a Pod's required node affinity.
                    properties:
                      nodeSelectorTerms:
                        description: Required. A list of node selector terms. The
                          terms are ORed.
                        items:
                          description: |-
                            A null or empty node selector term matches no objects. The requirements of
                            them are ANDed.
                            The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by
                                node's labels.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchFields:
                              description: A list of node selector requirements by
                                node's fields.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                          x-kubernetes-map-type: atomic
                        type: array
                        x-kubernetes-list-type: atomic
                    required:
                    - nodeSelectorTerms
                    type: object
                    x-kubernetes-map-type: atomic
                  nodeName:
                    description: NodeName is as in a Pod, and overrides the rest.
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: NodeSelector is as in a Pod.
                    type: object
                  tolerations:
                    description: |-
                      Tolerations are as in a Pod. Taints under node.kubernetes.io, such as
                      unreachable, exclude no node: they pass.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              podSelector:
                description: |-
                  PodSelector selects the joined nodes that have a matching Pod which has
                  not ended and is not being deleted.
                properties:
                  allNamespaces:
                    description: |-
                      AllNamespaces looks beyond the delivery's own. Only a delivery in
                      cloudcore's namespace may set it.
                    type: boolean
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                  namespaceSelector:
                    description: NamespaceSelector narrows the namespaces by their
                      labels.
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: |-
                            A label selector requirement is a selector that contains values, a key, and an operator that
                            relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: |-
                                operator represents a key's relationship to a set of values.
                                Valid operators are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: |-
                                values is an array of string values. If the operator is In or NotIn,
                                the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced during a strategic
                                merge patch.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: |-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                          map is equivalent to an element of matchExpressions, whose key field is "key", the
                          operator is "In", and the values array contains only "value". The requirements are ANDed.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
                x-kubernetes-map-type: atomic
              prune:
                description: |-
                  Prune removes the images from each node on which Drayage has brought them and nothing
                  uses them. Only a delivery in cloudcore's namespace may set it.
                type: boolean
              pullSecrets:
                description: |-
                  PullSecrets hold registry credentials. A node receives only those that
                  match its images.
                items:
                  description: PullSecret names a Secret that holds registry credentials.
                  properties:
                    name:
                      description: Name of the Secret.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: |-
                        Namespace of the Secret; the delivery's own if unset. Only a delivery in
                        cloudcore's namespace may name another.
                      maxLength: 63
                      type: string
                    optional:
                      description: Optional lets the delivery go on when the Secret
                        is missing or unusable.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              reclaim:
                description: |-
                  Reclaim lets a node remove an image that this kept delivery brought to it,
                  once no delivery or container has used it for a while. It may be set on a
                  delivery that a job or a workload owns.
                type: boolean
              refreshInterval:
                description: |-
                  RefreshInterval is how often a kept delivery with imagePullPolicy Always
                  looks whether its tags have moved. Unset means 10m, and 0s that they are
                  resolved only at the start. It may be set on a delivery that a job or a workload owns.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at least 1s, such as 5m or 6h, or
                    0s for never
                  rule: duration(self) >= duration('1s') || duration(self) == duration('0s')
              retire:
                description: Retire ends the series. Each node removes the images
                  that Drayage has brought for it, once nothing else wants them.
                type: boolean
              retries:
                description: |-
                  Retries is the number of further attempts at an image after the first
                  has failed. Unset means 3.
                format: int32
                minimum: 0
                type: integer
              retryFailed:
                description: |-
                  RetryFailed runs the delivery again, on the nodes that have failed and no
                  others, each time it is raised. It may be set on a delivery that a job owns.
                format: int32
                minimum: 0
                type: integer
              rollback:
                description: Rollback is set by dray series rollback.
                properties:
                  from:
                    description: From is the key of the release that it withdraws.
                      No node keeps that one as a previous release.
                    maxLength: 320
                    type: string
                  fullNames:
                    description: FullNames are what some nodes' Podman took the short
                      names for, each with its own digest. Under any other, the one
                      in images counts.
                    items:
                      description: ImageDigest is an image and its content.
                      properties:
                        digest:
                          description: Digest is unset if it is not known, or differs
                            from node to node.
                          maxLength: 135
                          type: string
                        image:
                          description: Image as a spec names it.
                          maxLength: 512
                          type: string
                      required:
                      - image
                      type: object
                    maxItems: 100
                    type: array
                    x-kubernetes-list-type: atomic
                  images:
                    description: |-
                      Images are the delivery's own, each with the digest that it had in that release. No other is a success.
                      A tag is moved back only to a digest that the series' history has confirmed for it.
                    items:
                      description: ImageDigest is an image and its content.
                      properties:
                        digest:
                          description: Digest is unset if it is not known, or differs
                            from node to node.
                          maxLength: 135
                          type: string
                        image:
                          description: Image as a spec names it.
                          maxLength: 512
                          type: string
                      required:
                      - image
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  to:
                    description: To is the key of the release that it brings back.
                    maxLength: 320
                    type: string
                required:
                - from
                type: object
              runtimeHandlers:
                description: |-
                  RuntimeHandlers have images unpacked and checked for these handlers too, on
                  the nodes where they have a snapshotter of their own. They may take up 128 KiB.
                items:
                  description: RuntimeHandler names the images that Pods of one RuntimeClass
                    use.
                  properties:
                    images:
                      description: Images are among the delivery's own. Unset means
                        all of them.
                      items:
                        maxLength: 512
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: Name is the RuntimeClass's handler, or * for every
                        handler that a node has.
                      maxLength: 63
                      pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              sandboxConfig:
                description: SandboxConfig is passed to the runtime with each pull.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations of the sandbox. With the labels, they
                      may take up 16 KiB.
                    maxProperties: 64
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels of the sandbox.
                    maxProperties: 64
                    type: object
                type: object
              selection:
                description: |-
                  Selection is Continuous (the default) to follow the selector until the
                  delivery ends, or Once to keep the nodes that matched at the start.
                enum:
                - Continuous
                - Once
                type: string
              series:
                description: |-
                  Series names the thing that this delivery is a release of. On the nodes that both select, a newer
                  delivery of the series in this namespace takes the place of an older one that they have not finished.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              timeoutSeconds:
                description: |-
                  TimeoutSeconds limits a node's own work on all the images. Time spent
                  queued, powered off or cut off does not count. 0 or unset means no limit.
                format: int32
                minimum: 0
                type: integer
              ttlSecondsAfterFinished:
                description: TTLSecondsAfterFinished deletes the delivery this long
                  after its verdict, but not while it is a series' current release.
                format: int32
                minimum: 0
                type: integer
              upgrade:
                description: |-
                  Upgrade means that the one image is edgecore's own. Each node runs the program in it, if its upgrade key has signed it.
                  Only a delivery in cloudcore's namespace may set it.
                type: boolean
            required:
            - images
            type: object
            x-kubernetes-validations:
            - message: 'set exactly one of nodeNames and nodeSelector, or else podSelector
                or placement; nodeSelector: {} selects every node'
              rule: '[has(self.nodeNames) && size(self.nodeNames) > 0, has(self.nodeSelector),
                has(self.podSelector), has(self.placement)].exists_one(x, x)'
            - message: 'a kept delivery never ends and follows its selector, so it
                takes neither activeDeadlineSeconds nor selection: Once'
              rule: '!has(self.keep) || !self.keep || !(has(self.activeDeadlineSeconds)
                || (has(self.selection) && self.selection == ''Once''))'
            - message: 'reclaim needs keep: true, or the node could not tell that
                the images are still wanted'
              rule: '!has(self.reclaim) || !self.reclaim || (has(self.keep) && self.keep)'
            - message: checkOnly, estimate and prune pull nothing, so they cannot
                go with keep; drop one
              rule: '!has(self.keep) || !self.keep || !((has(self.checkOnly) && self.checkOnly)
                || (has(self.estimate) && self.estimate) || (has(self.prune) && self.prune))'
            - message: 'keepPrevious needs series or keep: true, or the node could
                not tell which releases belong together'
              rule: '!has(self.keepPrevious) || has(self.series) || (has(self.keep)
                && self.keep)'
            - message: retire needs the series to end, and cannot go with keep
              rule: '!has(self.retire) || !self.retire || (has(self.series) && !(has(self.keep)
                && self.keep))'
            - message: pauseAfterCanary needs canary, which selects the nodes that
                go first
              rule: '!has(self.pauseAfterCanary) || !self.pauseAfterCanary || has(self.canary)'
          status:
            description: |-
              ImageDeliveryStatus sums up the nodes. Each node's own state is in the
              delivery's ImageDeliverySlices.
            properties:
              active:
                description: Active is the number of nodes at work.
                format: int32
                type: integer
              bytesDone:
                description: BytesDone is how much has arrived, or was there from
                  another image.
                format: int64
                type: integer
              bytesFromBundles:
                description: BytesFromBundles were read from a bundle that was plugged
                  into the node.
                format: int64
                type: integer
              bytesFromHub:
                description: BytesFromHub crossed the link, from the hub's depot.
                format: int64
                type: integer
              bytesFromPeers:
                description: BytesFromPeers came from other nodes of the site.
                format: int64
                type: integer
              bytesFromRegistry:
                description: BytesFromRegistry crossed the link, from a registry or
                  a mirror.
                format: int64
                type: integer
              bytesPresent:
                description: BytesPresent were on the node already, as layers or as
                  the whole image.
                format: int64
                type: integer
              bytesSavedByDeltas:
                description: BytesSavedByDeltas did not have to come, since a delta
                  came in the layer's place.
                format: int64
                type: integer
              bytesTotal:
                description: BytesTotal is how much there is, as far as any node has
                  found out.
                format: int64
                type: integer
              completionTime:
                description: CompletionTime is when this run reached its verdict.
                format: date-time
                type: string
              conditions:
                description: |-
                  Conditions holds Ready, which is true while every node has every image,
                  MinReady if the spec has that, and for a kept delivery Pinned.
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
              desired:
                description: Desired is the number of selected nodes.
                format: int32
                type: integer
              failed:
                description: Failed is the number of nodes that failed.
                format: int32
                type: integer
              failures:
                description: Failures holds the first 20 failures.
                items:
                  description: Failure says what failed where, and why.
                  properties:
                    image:
                      description: Image that failed; unset when the node as a whole
                        did.
                      type: string
                    message:
                      description: Message names the cause and the next step.
                      type: string
                    nextStep:
                      description: NextStep is the part of Message that says what
                        to do, if that is known.
                      type: string
                    node:
                      description: Node on which it failed.
                      type: string
                    reason:
                      description: Reason is one word from a fixed set, such as ImageNotFound.
                      type: string
                  required:
                  - node
                  - reason
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              images:
                description: |-
                  Images holds the digest that every node must end with, for each image
                  that the depot or a node has resolved.
                items:
                  description: ResolvedImage is the content that a name stands for
                    in one delivery.
                  properties:
                    digest:
                      description: Digest is what the registry gave the depot, or
                        else what the nodes report of their registries.
                      type: string
                    image:
                      description: Image as the spec names it, or the full name that
                        some nodes' Podman takes a short one for.
                      type: string
                  required:
                  - digest
                  - image
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              message:
                description: Message says the same in full.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              phase:
                description: Phase is Running, Succeeded or Failed.
                type: string
              ready:
                description: Ready is the number of those that still have them.
                format: int32
                type: integer
              reason:
                description: Reason says in one word why the delivery failed, or what
                  it waits for.
                type: string
              release:
                description: Release places a delivery in its series.
                properties:
                  current:
                    description: |-
                      Current means that no newer release has taken this one's place on all of its nodes.
                      A current release has no TTL, and reaches each node that its selector matches later.
                    type: boolean
                  editTime:
                    description: EditTime is when they last changed, if they have.
                      That makes the delivery the newest release.
                    format: date-time
                    type: string
                  history:
                    description: |-
                      History has up to 10 releases of the series, the newest first, for dray series rollback.
                      A release enters it once it has reached a node beyond its canaries.
                    items:
                      description: ReleaseRecord is what it takes to deliver a release
                        again once its delivery is gone.
                      properties:
                        anyPlatform:
                          description: AnyPlatform is as in its spec.
                          type: boolean
                        delivery:
                          description: Delivery is the name of the one that has brought
                            it.
                          type: string
                        fullNames:
                          description: FullNames are what some nodes' Podman has taken
                            the short names for.
                          items:
                            description: RecordedImage is an image of a ReleaseRecord.
                            properties:
                              confirmed:
                                description: Confirmed means that a registry has given
                                  the depot this digest for the name.
                                type: boolean
                              digest:
                                description: Digest is unset if it is not known, or
                                  differs from node to node.
                                maxLength: 135
                                type: string
                              ifNotPresent:
                                description: IfNotPresent means that the spec listed
                                  it there, as it does a pause image.
                                type: boolean
                              image:
                                description: Image as a spec names it.
                                maxLength: 512
                                type: string
                            required:
                            - image
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        images:
                          description: Images of the release.
                          items:
                            description: RecordedImage is an image of a ReleaseRecord.
                            properties:
                              confirmed:
                                description: Confirmed means that a registry has given
                                  the depot this digest for the name.
                                type: boolean
                              digest:
                                description: Digest is unset if it is not known, or
                                  differs from node to node.
                                maxLength: 135
                                type: string
                              ifNotPresent:
                                description: IfNotPresent means that the spec listed
                                  it there, as it does a pause image.
                                type: boolean
                              image:
                                description: Image as a spec names it.
                                maxLength: 512
                                type: string
                            required:
                            - image
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        key:
                          description: Key orders the releases. A newer one sorts
                            later.
                          type: string
                        pullSecrets:
                          description: PullSecrets are as in its spec.
                          items:
                            description: PullSecret names a Secret that holds registry
                              credentials.
                            properties:
                              name:
                                description: Name of the Secret.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: |-
                                  Namespace of the Secret; the delivery's own if unset. Only a delivery in
                                  cloudcore's namespace may name another.
                                maxLength: 63
                                type: string
                              optional:
                                description: Optional lets the delivery go on when
                                  the Secret is missing or unusable.
                                type: boolean
                            required:
                            - name
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        restores:
                          description: Restores is its rollback.to.
                          type: string
                        runtimeHandlers:
                          description: RuntimeHandlers are as in its spec.
                          items:
                            description: RuntimeHandler names the images that Pods
                              of one RuntimeClass use.
                            properties:
                              images:
                                description: Images are among the delivery's own.
                                  Unset means all of them.
                                items:
                                  maxLength: 512
                                  type: string
                                maxItems: 256
                                type: array
                                x-kubernetes-list-type: atomic
                              name:
                                description: Name is the RuntimeClass's handler, or
                                  * for every handler that a node has.
                                maxLength: 63
                                pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        series:
                          description: Series that it is a release of.
                          type: string
                        withdraws:
                          description: Withdraws is, for a rollback, its rollback.from.
                          type: string
                      required:
                      - delivery
                      - images
                      - key
                      - series
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  images:
                    description: Images is a hash of the spec's.
                    type: string
                type: object
              retryFailed:
                description: RetryFailed is the value of spec.retryFailed that has
                  been acted on.
                format: int32
                type: integer
              run:
                description: |-
                  Run identifies the work and the choice of nodes. A verdict stands until
                  an edit changes it.
                type: string
              skipped:
                description: Skipped is the number of nodes on which a newer release
                  of the series has taken this one's place.
                format: int32
                type: integer
              startTime:
                description: StartTime is when this run began.
                format: date-time
                type: string
              state:
                description: State is the phase, or for a delivery that is running,
                  Paused or Keeping where that applies.
                type: string
              succeeded:
                description: Succeeded is the number of nodes whose runtime confirmed
                  every image.
                format: int32
                type: integer
              unsizedImages:
                description: UnsizedImages are not in BytesTotal yet, since no node
                  has begun on them.
                format: int32
                type: integer
              waiting:
                description: Waiting is the number of unfinished nodes that are queued
                  or away.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
