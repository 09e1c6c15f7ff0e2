# Drayage's own kind. A pipeline can wait for it:
#   kubectl wait --for=condition=Ready imagedelivery/maps
apiVersion: drayage.dev/v1alpha1
kind: ImageDelivery
metadata:
  name: maps
spec:
  images:
    - registry.example.com/shop/maps:3
  nodeNames:
    - shop-1
  offlineTimeout: 72h
