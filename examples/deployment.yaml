# The label keeps this Deployment's images on every node that could run it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: till
  labels:
    drayage.dev/prepull: "true"
spec:
  selector:
    matchLabels:
      app: till
  template:
    metadata:
      labels:
        app: till
    spec:
      nodeSelector:
        kind: shop
      containers:
        - name: till
          image: registry.example.com/shop/till:42
