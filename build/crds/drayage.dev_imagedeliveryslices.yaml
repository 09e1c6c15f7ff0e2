---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: imagedeliveryslices.drayage.dev
spec:
  group: drayage.dev
  names:
    kind: ImageDeliverySlice
    listKind: ImageDeliverySliceList
    plural: imagedeliveryslices
    singular: imagedeliveryslice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.delivery
      name: Delivery
      type: string
    - jsonPath: .spec.nodes[0].name
      name: First node
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.task
      name: Task
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ImageDeliverySlice holds up to 200 nodes of one ImageDelivery. Only
          cloudcore writes it.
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
            description: ImageDeliverySliceSpec is written by the planner.
            properties:
              delivery:
                description: Delivery is the name of the ImageDelivery that owns this
                  slice.
                type: string
              digests:
                description: |-
                  Digests is empty, or has one entry for each of work.images: the digest
                  that every node must end with, or "" until it is fixed. A tag's that is not
                  in resolutions is from nodes alone, and each node checks it with its own registry.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              fullNames:
                description: |-
                  FullNames are those that members have reported for the short names among work.images, in order.
                  Each has a digest of its own.
                items:
                  description: Content is what an image's name stands for in a delivery.
                  properties:
                    digest:
                      description: Digest is as in the slice's digests.
                      type: string
                    fullName:
                      description: FullName is what some nodes' Podman takes that
                        short name for. With none, it is the name as a Pod would mean
                        it.
                      type: string
                    image:
                      description: Image is an index into work.images.
                      type: integer
                    resolution:
                      description: Resolution is as in the slice's resolutions.
                      properties:
                        absent:
                          description: |-
                            Absent means that the registry has denied the depot an image for which the job has a short name.
                            A node that cannot ask by itself then goes on to the next registry of its search.
                          type: boolean
                        digest:
                          description: Digest is empty if the depot has had no answer.
                          type: string
                        revision:
                          description: Revision rises with each new digest. Where
                            a delivery's slices differ, the highest counts.
                          format: int32
                          type: integer
                        state:
                          description: State is unset until a node pulls that digest.
                          type: string
                      type: object
                  required:
                  - image
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              holdFor:
                description: HoldFor is the delivery's, or 0s once that is cancelled.
                type: string
              nodes:
                description: Nodes are the members of this slice.
                items:
                  description: Member is one node of a delivery.
                  properties:
                    admission:
                      description: |-
                        Admission is Queued, Admitted, Suspended (it lost its slot while away or held back)
                        or Abandoned (it counts as failed).
                      enum:
                      - Queued
                      - Admitted
                      - Suspended
                      - Abandoned
                      type: string
                    awaited:
                      description: Awaited means that the node has failed at the offline
                        timeout, and is to get the task when it returns.
                      type: boolean
                    earlier:
                      description: Earlier are the bytes that came to the node before
                        its latest retry.
                      properties:
                        bytesFromBundles:
                          description: BytesFromBundles were read from a bundle that
                            was plugged into the node.
                          format: int64
                          type: integer
                        bytesFromHub:
                          description: BytesFromHub crossed the link, from the hub's
                            depot.
                          format: int64
                          type: integer
                        bytesFromPeers:
                          description: BytesFromPeers came from other nodes of the
                            site.
                          format: int64
                          type: integer
                        bytesFromRegistry:
                          description: BytesFromRegistry crossed the link, from a
                            registry or a mirror.
                          format: int64
                          type: integer
                        bytesPresent:
                          description: BytesPresent were on the node already, as layers
                            or as the whole image.
                          format: int64
                          type: integer
                        bytesSavedByDeltas:
                          description: BytesSavedByDeltas did not have to come, since
                            a delta came in the layer's place.
                          format: int64
                          type: integer
                      type: object
                    name:
                      description: Name of the EdgeNode.
                      type: string
                    reason:
                      description: Reason says what the node waits for, or why it
                        was abandoned.
                      type: string
                    round:
                      description: |-
                        Round counts the retries that this node has been given. Each makes a new
                        task for it.
                      format: int32
                      type: integer
                    superseded:
                      description: Superseded means that the node has a newer release,
                        which ends its hold on this one's images.
                      type: boolean
                    uid:
                      description: UID of the EdgeNode, so that a replaced device
                        inherits no result.
                      type: string
                    unchecked:
                      description: Unchecked means that the node lacks signatures
                        that a rule or its pinned key demands, and may fetch them
                        after the task has ended.
                      type: boolean
                  required:
                  - admission
                  - name
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-list-type: atomic
              release:
                description: Release is the delivery's key in its series. A newer
                  release has a key that sorts later.
                type: string
              resolutions:
                description: Resolutions is empty, or has one entry for each of work.images.
                items:
                  description: Resolution is what the registry has told the depot
                    of one image's name.
                  properties:
                    absent:
                      description: |-
                        Absent means that the registry has denied the depot an image for which the job has a short name.
                        A node that cannot ask by itself then goes on to the next registry of its search.
                      type: boolean
                    digest:
                      description: Digest is empty if the depot has had no answer.
                      type: string
                    revision:
                      description: Revision rises with each new digest. Where a delivery's
                        slices differ, the highest counts.
                      format: int32
                      type: integer
                    state:
                      description: State is unset until a node pulls that digest.
                      type: string
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              retryFailed:
                description: RetryFailed is the delivery's, as last applied to these
                  members.
                format: int32
                type: integer
              task:
                description: 'Task identifies the work: the delivery''s UID and a
                  hash of it.'
                type: string
              work:
                description: Work is the delivery's work with defaults filled in.
                properties:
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
                      description: Check is a condition that a node must meet before
                        it pulls.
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
                  rollback:
                    description: Rollback is set by dray series rollback.
                    properties:
                      from:
                        description: From is the key of the release that it withdraws.
                          No node keeps that one as a previous release.
                        maxLength: 320
                        type: string
                      fullNames:
                        description: FullNames are what some nodes' Podman took the
                          short names for, each with its own digest. Under any other,
                          the one in images counts.
                        items:
                          description: ImageDigest is an image and its content.
                          properties:
                            digest:
                              description: Digest is unset if it is not known, or
                                differs from node to node.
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
                              description: Digest is unset if it is not known, or
                                differs from node to node.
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
                      description: RuntimeHandler names the images that Pods of one
                        RuntimeClass use.
                      properties:
                        images:
                          description: Images are among the delivery's own. Unset
                            means all of them.
                          items:
                            maxLength: 512
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        name:
                          description: Name is the RuntimeClass's handler, or * for
                            every handler that a node has.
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
                    description: SandboxConfig is passed to the runtime with each
                      pull.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations of the sandbox. With the labels,
                          they may take up 16 KiB.
                        maxProperties: 64
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels of the sandbox.
                        maxProperties: 64
                        type: object
                    type: object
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
                  upgrade:
                    description: |-
                      Upgrade means that the one image is edgecore's own. Each node runs the program in it, if its upgrade key has signed it.
                      Only a delivery in cloudcore's namespace may set it.
                    type: boolean
                required:
                - images
                type: object
            required:
            - delivery
            - task
            - work
            type: object
          status:
            description: ImageDeliverySliceStatus is written by the hubs.
            properties:
              nodes:
                description: Nodes holds the latest report of each member that has
                  sent one.
                items:
                  description: NodeReport is a node's latest word on a task.
                  properties:
                    images:
                      description: Images has one entry for each of spec.work.images,
                        in that order.
                      items:
                        description: ImageReport is the state of one image on one
                          node.
                        properties:
                          bytesDone:
                            description: BytesDone is how much has arrived, or was
                              there from another image.
                            format: int64
                            type: integer
                          bytesFromBundles:
                            description: BytesFromBundles were read from a bundle
                              that was plugged into the node.
                            format: int64
                            type: integer
                          bytesFromHub:
                            description: BytesFromHub crossed the link, from the hub's
                              depot.
                            format: int64
                            type: integer
                          bytesFromPeers:
                            description: BytesFromPeers came from other nodes of the
                              site.
                            format: int64
                            type: integer
                          bytesFromRegistry:
                            description: BytesFromRegistry crossed the link, from
                              a registry or a mirror.
                            format: int64
                            type: integer
                          bytesPresent:
                            description: BytesPresent were on the node already, as
                              layers or as the whole image.
                            format: int64
                            type: integer
                          bytesSavedByDeltas:
                            description: BytesSavedByDeltas did not have to come,
                              since a delta came in the layer's place.
                            format: int64
                            type: integer
                          bytesTotal:
                            description: BytesTotal is how much there is, as far as
                              any node has found out.
                            format: int64
                            type: integer
                          digest:
                            description: |-
                              Digest is the manifest digest that the node fetches or, once it has
                              succeeded, that the runtime confirmed.
                            type: string
                          estimate:
                            description: Estimate is set for a missing image, in a
                              delivery that asks for one.
                            properties:
                              allowanceBytes:
                                description: AllowanceBytes is what is left of the
                                  month's allowance, if the node has one.
                                format: int64
                                type: integer
                              diskRoomBytes:
                                description: DiskRoomBytes is what is left under the
                                  disk's ceiling.
                                format: int64
                                type: integer
                              layers:
                                description: Layers are those that the node lacks.
                                  The last may sum up several.
                                items:
                                  description: LayerEstimate is what one layer would
                                    take.
                                  properties:
                                    bytes:
                                      description: Bytes would cross the link without
                                        a delta.
                                      format: int64
                                      type: integer
                                    deltaBytes:
                                      description: DeltaBytes would cross the link
                                        with the delta.
                                      format: int64
                                      type: integer
                                    deltaID:
                                      description: DeltaID is as ID, and is unset
                                        if there is no delta.
                                      format: int64
                                      type: integer
                                    diskBytes:
                                      description: DiskBytes is the room that the
                                        pull would need for it.
                                      format: int64
                                      type: integer
                                    id:
                                      description: ID is the same on all nodes that
                                        need the same bytes.
                                      format: int64
                                      type: integer
                                  required:
                                  - id
                                  type: object
                                type: array
                                x-kubernetes-list-type: atomic
                              shares:
                                description: Shares means that the node listens for
                                  peers.
                                type: boolean
                            type: object
                          fullName:
                            description: FullName is what the node's Podman takes
                              a short name for, if that is not Docker Hub's image.
                            type: string
                          heldSince:
                            description: HeldSince is when the node began to hold
                              the image, by its own clock. It is unset once the hold
                              has ended.
                            format: date-time
                            type: string
                          message:
                            description: |-
                              Message names the cause and the next step. Without a reason, it says why
                              the image took another way than the usual one.
                            type: string
                          missing:
                            description: Missing means that the image has succeeded,
                              and that no container could start from it now.
                            type: boolean
                          nextStep:
                            description: NextStep is the part of Message that says
                              what to do, if the node has named one.
                            type: string
                          phase:
                            description: Phase is Pending, Running, Succeeded or Failed.
                            type: string
                          pinned:
                            description: Pinned means that the runtime shields the
                              image from the kubelet's collection.
                            type: boolean
                          pulledWith:
                            description: |-
                              PulledWith is edgecore if that unpacked the image, and cri if the runtime
                              pulled it. It is unset for an image that was there already.
                            type: string
                          reason:
                            description: Reason says in one word why the image failed,
                              or what it waits for.
                            type: string
                          resolved:
                            description: |-
                              Resolved means that the node had Digest from the registry, and not from
                              an image that it held already.
                            type: boolean
                          unsizedImages:
                            description: UnsizedImages are not in BytesTotal yet,
                              since no node has begun on them.
                            format: int32
                            type: integer
                        required:
                        - phase
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: Name of the EdgeNode.
                      type: string
                    revision:
                      description: Revision rises with each report of this node on
                        this task.
                      format: int64
                      type: integer
                    task:
                      description: Task that the report is about.
                      type: string
                    time:
                      description: Time is when a hub received the report.
                      format: date-time
                      type: string
                    uid:
                      description: UID of the EdgeNode.
                      type: string
                  required:
                  - images
                  - name
                  - revision
                  - task
                  - uid
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
