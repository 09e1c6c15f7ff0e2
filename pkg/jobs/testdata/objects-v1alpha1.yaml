apiVersion: v1
items:
- apiVersion: drayage.dev/v1alpha1
  kind: EdgeNode
  metadata:
    creationTimestamp: "2026-12-25T14:36:08Z"
    generation: 1
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: shop-1
      kubernetes.io/os: linux
      node-role.kubernetes.io/agent: ""
      node-role.kubernetes.io/edge: ""
      test: shop
    name: shop-1
    resourceVersion: "256"
    uid: ddfe3c75-ca12-4e5f-a268-df85253187f0
  spec:
    publicKey: MCowBQYDK2VwAyEA0TNFx1rDveT2+EZnfUIEYBkxTN3Wl8w3fcQVuuP6Zk0=
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T14:36:12Z"
      message: the link has closed; the node dials again by itself
      reason: Disconnected
      status: "False"
      type: Connected
    - lastTransitionTime: "2026-12-25T14:36:08Z"
      message: the container runtime answers
      reason: RuntimeReady
      status: "True"
      type: RuntimeReady
    - lastTransitionTime: "2026-12-25T14:36:08Z"
      message: transfers resume from the byte
      reason: Staging
      status: "True"
      type: Staging
    connection:
      address: 127.0.0.1:59096
      hub: hub_32379945125b_4FXNXIHE
      sequence: 1
    disk:
      availableBytes: 71726624768
      maxUsedPercent: 100
      usedBytes: 26066669568
      usedPercent: 27
    platform: linux/amd64
    runtime:
      name: containerd
      version: 2.4.2+unknown
    version: 3425d47
- apiVersion: drayage.dev/v1alpha1
  kind: ImageDelivery
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"drayage.dev/v1alpha1","kind":"ImageDelivery","metadata":{"annotations":{},"name":"shop-maps","namespace":"shop"},"spec":{"images":["registry.example.com/shop/maps:3"],"nodeNames":["shop-1"],"timeoutSeconds":600}}
    creationTimestamp: "2026-12-25T14:36:09Z"
    generation: 1
    name: shop-maps
    namespace: shop
    resourceVersion: "258"
    uid: fc2da521-4a15-469a-8bfa-73f0722409da
  spec:
    images:
    - registry.example.com/shop/maps:3
    nodeNames:
    - shop-1
    timeoutSeconds: 600
  status:
    active: 0
    bytesDone: 2097152
    bytesTotal: 4196188
    conditions:
    - lastTransitionTime: "2026-12-25T14:36:09Z"
      message: '0 of 1 node finished, 2.0 MiB of 4.0 MiB; NodeOffline: shop-1'
      observedGeneration: 1
      reason: NodeOffline
      status: "False"
      type: Ready
    desired: 1
    failed: 0
    images:
    - digest: sha256:d6f59909fb4cad590d52e2adce8167849658eb25009942861561d5e31d263b58
      image: registry.example.com/shop/maps:3
    message: '0 of 1 node finished, 2.0 MiB of 4.0 MiB; NodeOffline: shop-1'
    observedGeneration: 1
    phase: Running
    reason: NodeOffline
    run: 4abf78deced1c3a9
    startTime: "2026-12-25T14:36:09Z"
    succeeded: 0
    waiting: 1
- apiVersion: drayage.dev/v1alpha1
  kind: ImageDelivery
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"drayage.dev/v1alpha1","kind":"ImageDelivery","metadata":{"annotations":{},"name":"shop-till","namespace":"shop"},"spec":{"images":["registry.example.com/shop/till:42"],"keep":true,"nodeNames":["shop-1"],"pullSecrets":[{"name":"login"}]}}
    creationTimestamp: "2026-12-25T14:36:08Z"
    generation: 1
    name: shop-till
    namespace: shop
    resourceVersion: "245"
    uid: 13ac1945-1f2c-4e7c-ab7d-5b992fd4b75c
  spec:
    images:
    - registry.example.com/shop/till:42
    keep: true
    nodeNames:
    - shop-1
    pullSecrets:
    - name: login
  status:
    active: 0
    bytesDone: 67105
    bytesTotal: 67105
    conditions:
    - lastTransitionTime: "2026-12-25T14:36:08Z"
      message: every image is on 1 of 1 node
      observedGeneration: 1
      reason: Succeeded
      status: "True"
      type: Ready
    - lastTransitionTime: "2026-12-25T14:36:08Z"
      message: no node holds the images unpinned
      observedGeneration: 1
      reason: Pinned
      status: "True"
      type: Pinned
    desired: 1
    failed: 0
    images:
    - digest: sha256:f42d25d1ebab3055ca1e606fe1bbe17ff12c56634c2f60ff9ecac363a15be4d3
      image: registry.example.com/shop/till:42
    message: every image is on 1 of 1 node
    observedGeneration: 1
    phase: Running
    run: a84f83c1872bb91b
    startTime: "2026-12-25T14:36:08Z"
    succeeded: 1
    waiting: 0
- apiVersion: drayage.dev/v1alpha1
  kind: ImageDeliverySlice
  metadata:
    creationTimestamp: "2026-12-25T14:36:08Z"
    generation: 2
    labels:
      drayage.dev/delivery-uid: 13ac1945-1f2c-4e7c-ab7d-5b992fd4b75c
    name: 13ac1945-1f2c-4e7c-ab7d-5b992fd4b75c-0000
    namespace: shop
    ownerReferences:
    - apiVersion: drayage.dev/v1alpha1
      controller: true
      kind: ImageDelivery
      name: shop-till
      uid: 13ac1945-1f2c-4e7c-ab7d-5b992fd4b75c
    resourceVersion: "244"
    uid: 6c87e101-7a3c-42d7-ac51-61fb29b8f44e
  spec:
    delivery: shop-till
    digests:
    - sha256:f42d25d1ebab3055ca1e606fe1bbe17ff12c56634c2f60ff9ecac363a15be4d3
    nodes:
    - admission: Admitted
      name: shop-1
      uid: ddfe3c75-ca12-4e5f-a268-df85253187f0
    task: 13ac1945-1f2c-4e7c-ab7d-5b992fd4b75c.1323d262463df29c
    work:
      checks:
      - disk
      imagePullPolicy: IfNotPresent
      images:
      - registry.example.com/shop/till:42
      keep: true
      pullSecrets:
      - name: login
        namespace: shop
      retries: 3
  status:
    nodes:
    - images:
      - bytesDone: 67105
        bytesTotal: 67105
        digest: sha256:f42d25d1ebab3055ca1e606fe1bbe17ff12c56634c2f60ff9ecac363a15be4d3
        phase: Succeeded
        pinned: true
        resolved: true
      name: shop-1
      revision: 6
      task: 13ac1945-1f2c-4e7c-ab7d-5b992fd4b75c.1323d262463df29c
      time: "2026-12-25T14:36:08Z"
      uid: ddfe3c75-ca12-4e5f-a268-df85253187f0
- apiVersion: drayage.dev/v1alpha1
  kind: ImageDeliverySlice
  metadata:
    creationTimestamp: "2026-12-25T14:36:09Z"
    generation: 3
    labels:
      drayage.dev/delivery-uid: fc2da521-4a15-469a-8bfa-73f0722409da
    name: fc2da521-4a15-469a-8bfa-73f0722409da-0000
    namespace: shop
    ownerReferences:
    - apiVersion: drayage.dev/v1alpha1
      controller: true
      kind: ImageDelivery
      name: shop-maps
      uid: fc2da521-4a15-469a-8bfa-73f0722409da
    resourceVersion: "257"
    uid: 16625308-e684-433d-9ad9-e22c374ef4c9
  spec:
    delivery: shop-maps
    digests:
    - sha256:d6f59909fb4cad590d52e2adce8167849658eb25009942861561d5e31d263b58
    nodes:
    - admission: Admitted
      name: shop-1
      reason: NodeOffline
      uid: ddfe3c75-ca12-4e5f-a268-df85253187f0
    task: fc2da521-4a15-469a-8bfa-73f0722409da.fe9468be2104c68a
    work:
      checks:
      - disk
      imagePullPolicy: IfNotPresent
      images:
      - registry.example.com/shop/maps:3
      retries: 3
      timeoutSeconds: 600
  status:
    nodes:
    - images:
      - bytesDone: 2097152
        bytesTotal: 4196188
        digest: sha256:d6f59909fb4cad590d52e2adce8167849658eb25009942861561d5e31d263b58
        phase: Running
        resolved: true
      name: shop-1
      revision: 4
      task: fc2da521-4a15-469a-8bfa-73f0722409da.fe9468be2104c68a
      time: "2026-12-25T14:36:12Z"
      uid: ddfe3c75-ca12-4e5f-a268-df85253187f0
kind: List
metadata:
  resourceVersion: ""
