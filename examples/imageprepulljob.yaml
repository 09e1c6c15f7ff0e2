# Puts a release on every shop, two shops at a time.
apiVersion: operations.kubeedge.io/v1alpha1
kind: ImagePrePullJob
metadata:
  name: release-42
spec:
  imagePrePullTemplate:
    images:
      - registry.example.com/shop/till:42
      - registry.example.com/shop/stock:42
    labelSelector:
      matchLabels:
        kind: shop
    concurrency: 2
    retryTimes: 2
    timeoutSecondsOnEachNode: 900
