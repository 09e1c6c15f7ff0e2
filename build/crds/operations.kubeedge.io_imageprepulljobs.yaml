---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: imageprepulljobs.operations.kubeedge.io
spec:
  group: operations.kubeedge.io
  names:
    kind: ImagePrePullJob
    listKind: ImagePrePullJobList
    plural: imageprepulljobs
    singular: imageprepulljob
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ImagePrePullJob pulls images onto edge nodes before they are
          needed.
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
            description: ImagePrePullJobSpec describes the job.
            properties:
              imagePrePullTemplate:
                description: ImagePrePullTemplate says which images go to which nodes.
                properties:
                  checkItems:
                    default:
                    - disk
                    description: |-
                      CheckItems are checked before a pull: cpu and mem must be at most 80%
                      used. The node's disk ceiling holds whether or not disk is listed.
                    items:
                      description: Check is a condition that a node must meet before
                        it pulls.
                      enum:
                      - disk
                      - cpu
                      - mem
                      type: string
                    maxItems: 8
                    type: array
                  concurrency:
                    default: 1
                    description: Concurrency is the most nodes that work at once.
                      0 or less means 1.
                    format: int32
                    type: integer
                  failureTolerate:
                    description: |-
                      FailureTolerate is the share of nodes, from "0" (the default) to "1", that
                      may fail without failing the job.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a decimal from 0 to 1, such as 0.05
                      rule: self.matches(r'^(0?\.[0-9]+|0|1(\.0+)?)?$')
                  imageSecrets:
                    description: ImageSecrets names one Secret with registry credentials,
                      as namespace/name.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: must name one Secret as namespace/name, such as default/registry-login
                      rule: self.matches('^([a-z0-9-]+/[a-z0-9.-]+)?$')
                  images:
                    description: Images to pull, in this order. One that the node
                      has is skipped.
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
                  labelSelector:
                    description: LabelSelector selects the nodes, once, when the job
                      starts.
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
                  nodeNames:
                    description: NodeNames lists the nodes. One that has not joined
                      fails with NodeNotFound.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 10000
                    type: array
                  retryTimes:
                    default: 0
                    description: |-
                      RetryTimes is the number of further attempts at an image after the first
                      has failed.
                    format: int32
                    minimum: 0
                    type: integer
                  timeoutSeconds:
                    description: |-
                      TimeoutSeconds is KubeEdge's later name for the same limit, and wins if
                      it is above 0.
                    format: int32
                    minimum: 0
                    type: integer
                  timeoutSecondsOnEachNode:
                    description: |-
                      TimeoutSecondsOnEachNode limits a node's own work. Time spent queued,
                      powered off or cut off does not count. 0 or unset means 360.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - images
                type: object
                x-kubernetes-validations:
                - message: set exactly one of nodeNames and labelSelector
                  rule: (has(self.nodeNames) && size(self.nodeNames) > 0) != has(self.labelSelector)
            required:
            - imagePrePullTemplate
            type: object
          status:
            description: ImagePrePullJobStatus is the state of the job and its nodes.
            properties:
              action:
                description: Action is Success or Failure once the job has ended.
                type: string
              event:
                description: 'Event is the step at which the job stands: Init, Check,
                  Pull or TimeOut.'
                type: string
              nodeStatus:
                description: NodeStatus has v1alpha2's entry for each node in status.
                items:
                  description: NodeTaskStatus is a node's state as v1alpha2 gives
                    it.
                  properties:
                    actionFlow:
                      description: ActionFlow holds the steps that the node has been
                        through.
                      items:
                        description: ActionStatus is the result of one step on one
                          node.
                        properties:
                          action:
                            description: Action is Check or Pull.
                            type: string
                          reason:
                            description: Reason says why it did not.
                            type: string
                          status:
                            description: Status is True if the step succeeded.
                            type: string
                          time:
                            description: Time is that of the node's latest report.
                            type: string
                        type: object
                      type: array
                    imageStatus:
                      description: ImageStatus has an entry for each image once the
                        node has started.
                      items:
                        description: ImageResult is the state of one image on one
                          node, as v1alpha2 gives it.
                        properties:
                          image:
                            description: Image as the spec names it.
                            type: string
                          reason:
                            description: Reason says why the image failed, or how
                              far it has come.
                            type: string
                          status:
                            description: Status is True or False once the image has
                              ended.
                            type: string
                        type: object
                      type: array
                    nodeName:
                      description: NodeName is the node's name.
                      type: string
                    phase:
                      description: Phase is Pending, InProgress, Successful or Failure.
                      type: string
                    reason:
                      description: Reason says why the node failed, or what it waits
                        for.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: |-
                  ObservedGeneration is that of the spec which this status describes.
                  Drayage adds it.
                format: int64
                type: integer
              phase:
                description: 'Phase is v1alpha2''s word for the state: InProgress,
                  Completed or Failure.'
                type: string
              reason:
                description: Reason says why the job failed, or what it waits for.
                type: string
              state:
                description: State of the job.
                enum:
                - prepulling
                - successful
                - failed
                type: string
              status:
                description: |-
                  Status has an entry for each node. Past 512 KiB, failed nodes come first
                  and reason says how many were left out.
                items:
                  description: ImagePrePullStatus is the state of one node.
                  properties:
                    imageStatus:
                      description: ImageStatus has an entry for each image once the
                        node has started.
                      items:
                        description: ImageStatus is the state of one image on one
                          node.
                        properties:
                          image:
                            description: Image as the spec names it.
                            type: string
                          reason:
                            description: Reason says why the image failed, or what
                              it waits for.
                            type: string
                          state:
                            description: State is unset until the node starts on this
                              image.
                            enum:
                            - prepulling
                            - successful
                            - failed
                            type: string
                        type: object
                      type: array
                    nodeName:
                      description: NodeName is the node's name.
                      type: string
                    nodeStatus:
                      description: NodeStatus says the same in the shape of KubeEdge's
                        later v1alpha1.
                      properties:
                        action:
                          description: Action is Success or Failure once the node
                            has ended.
                          type: string
                        event:
                          description: 'Event is the step at which the node stands:
                            Init, Check, Pull or TimeOut.'
                          type: string
                        nodeName:
                          description: NodeName is the node's name.
                          type: string
                        reason:
                          description: Reason says why the node failed, or what it
                            waits for.
                          type: string
                        state:
                          description: State is Pulling, Successful or Failed; unset
                            until the node starts.
                          type: string
                        time:
                          description: Time is that of the node's latest report.
                          type: string
                      type: object
                    reason:
                      description: Reason says why the node failed, or what it waits
                        for.
                      type: string
                    state:
                      description: State is unset until the node starts.
                      enum:
                      - prepulling
                      - successful
                      - failed
                      type: string
                  type: object
                type: array
              time:
                description: Time is when the job ended, or else when it began.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.reason
      name: Reason
      type: string
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: ImagePrePullJob pulls images onto edge nodes before they are
          needed.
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
            description: ImagePrePullJobSpec describes the job.
            properties:
              imagePrePullTemplate:
                description: ImagePrePullTemplate says which images go to which nodes.
                properties:
                  checkItems:
                    default:
                    - disk
                    description: |-
                      CheckItems are checked before a pull: cpu and mem must be at most 80%
                      used. The node's disk ceiling holds whether or not disk is listed.
                    items:
                      description: Check is a condition that a node must meet before
                        it pulls.
                      enum:
                      - disk
                      - cpu
                      - mem
                      type: string
                    maxItems: 8
                    type: array
                  concurrency:
                    default: 1
                    description: Concurrency is the most nodes that work at once.
                      0 or less means 1.
                    format: int32
                    type: integer
                  failureTolerate:
                    description: |-
                      FailureTolerate is the share of nodes, from "0" (the default) to "1", that
                      may fail without failing the job.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: must be a decimal from 0 to 1, such as 0.05
                      rule: self.matches(r'^(0?\.[0-9]+|0|1(\.0+)?)?$')
                  imageSecrets:
                    description: ImageSecrets names one Secret with registry credentials,
                      as namespace/name.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: must name one Secret as namespace/name, such as default/registry-login
                      rule: self.matches('^([a-z0-9-]+/[a-z0-9.-]+)?$')
                  images:
                    description: Images to pull, in this order. One that the node
                      has is skipped.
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
                  labelSelector:
                    description: LabelSelector selects the nodes, once, when the job
                      starts.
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
                  nodeNames:
                    description: NodeNames lists the nodes. One that has not joined
                      fails with NodeNotFound.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 10000
                    type: array
                  retryTimes:
                    default: 0
                    description: |-
                      RetryTimes is the number of further attempts at an image after the first
                      has failed.
                    format: int32
                    minimum: 0
                    type: integer
                  timeoutSeconds:
                    description: |-
                      TimeoutSeconds is KubeEdge's later name for the same limit, and wins if
                      it is above 0.
                    format: int32
                    minimum: 0
                    type: integer
                  timeoutSecondsOnEachNode:
                    description: |-
                      TimeoutSecondsOnEachNode limits a node's own work. Time spent queued,
                      powered off or cut off does not count. 0 or unset means 360.
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - images
                type: object
                x-kubernetes-validations:
                - message: set exactly one of nodeNames and labelSelector
                  rule: (has(self.nodeNames) && size(self.nodeNames) > 0) != has(self.labelSelector)
            required:
            - imagePrePullTemplate
            type: object
          status:
            description: ImagePrePullJobStatus is the state of the job and its nodes.
            properties:
              action:
                description: Action is Success or Failure once the job has ended.
                type: string
              event:
                description: 'Event is the step at which the job stands: Init, Check,
                  Pull or TimeOut.'
                type: string
              nodeStatus:
                description: NodeStatus has v1alpha2's entry for each node in status.
                items:
                  description: NodeTaskStatus is a node's state as v1alpha2 gives
                    it.
                  properties:
                    actionFlow:
                      description: ActionFlow holds the steps that the node has been
                        through.
                      items:
                        description: ActionStatus is the result of one step on one
                          node.
                        properties:
                          action:
                            description: Action is Check or Pull.
                            type: string
                          reason:
                            description: Reason says why it did not.
                            type: string
                          status:
                            description: Status is True if the step succeeded.
                            type: string
                          time:
                            description: Time is that of the node's latest report.
                            type: string
                        type: object
                      type: array
                    imageStatus:
                      description: ImageStatus has an entry for each image once the
                        node has started.
                      items:
                        description: ImageResult is the state of one image on one
                          node, as v1alpha2 gives it.
                        properties:
                          image:
                            description: Image as the spec names it.
                            type: string
                          reason:
                            description: Reason says why the image failed, or how
                              far it has come.
                            type: string
                          status:
                            description: Status is True or False once the image has
                              ended.
                            type: string
                        type: object
                      type: array
                    nodeName:
                      description: NodeName is the node's name.
                      type: string
                    phase:
                      description: Phase is Pending, InProgress, Successful or Failure.
                      type: string
                    reason:
                      description: Reason says why the node failed, or what it waits
                        for.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: |-
                  ObservedGeneration is that of the spec which this status describes.
                  Drayage adds it.
                format: int64
                type: integer
              phase:
                description: 'Phase is v1alpha2''s word for the state: InProgress,
                  Completed or Failure.'
                type: string
              reason:
                description: Reason says why the job failed, or what it waits for.
                type: string
              state:
                description: State of the job.
                enum:
                - prepulling
                - successful
                - failed
                type: string
              status:
                description: |-
                  Status has an entry for each node. Past 512 KiB, failed nodes come first
                  and reason says how many were left out.
                items:
                  description: ImagePrePullStatus is the state of one node.
                  properties:
                    imageStatus:
                      description: ImageStatus has an entry for each image once the
                        node has started.
                      items:
                        description: ImageStatus is the state of one image on one
                          node.
                        properties:
                          image:
                            description: Image as the spec names it.
                            type: string
                          reason:
                            description: Reason says why the image failed, or what
                              it waits for.
                            type: string
                          state:
                            description: State is unset until the node starts on this
                              image.
                            enum:
                            - prepulling
                            - successful
                            - failed
                            type: string
                        type: object
                      type: array
                    nodeName:
                      description: NodeName is the node's name.
                      type: string
                    nodeStatus:
                      description: NodeStatus says the same in the shape of KubeEdge's
                        later v1alpha1.
                      properties:
                        action:
                          description: Action is Success or Failure once the node
                            has ended.
                          type: string
                        event:
                          description: 'Event is the step at which the node stands:
                            Init, Check, Pull or TimeOut.'
                          type: string
                        nodeName:
                          description: NodeName is the node's name.
                          type: string
                        reason:
                          description: Reason says why the node failed, or what it
                            waits for.
                          type: string
                        state:
                          description: State is Pulling, Successful or Failed; unset
                            until the node starts.
                          type: string
                        time:
                          description: Time is that of the node's latest report.
                          type: string
                      type: object
                    reason:
                      description: Reason says why the node failed, or what it waits
                        for.
                      type: string
                    state:
                      description: State is unset until the node starts.
                      enum:
                      - prepulling
                      - successful
                      - failed
                      type: string
                  type: object
                type: array
              time:
                description: Time is when the job ended, or else when it began.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
