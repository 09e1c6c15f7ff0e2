# Puts one image on the nodes in the north, and deletes the job a day after it ends.
apiVersion: apps.kruise.io/v1alpha1
kind: ImagePullJob
metadata:
  name: signage
spec:
  image: registry.example.com/shop/signage:7
  selector:
    matchLabels:
      region: north
  parallelism: 10
  completionPolicy:
    type: Always
    ttlSecondsAfterFinished: 86400
