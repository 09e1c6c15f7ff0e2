# Keeps two images on every shop until the job is deleted.
apiVersion: apps.kruise.io/v1beta1
kind: ImageListPullJob
metadata:
  name: essentials
spec:
  images:
    - registry.example.com/shop/till:42
    - registry.example.com/shop/stock:42
  selector:
    matchLabels:
      kind: shop
  parallelism: 10
  completionPolicy:
    type: Never
