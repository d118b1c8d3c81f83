# The volume that both Ray manifests mount. It outlives any cluster or job.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ktray-shared
spec:
  # Every pod writes checkpoints here. Add a storageClassName if the default cannot be shared.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
