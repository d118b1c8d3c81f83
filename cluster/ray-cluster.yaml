# A standing cluster that takes jobs. GPU workers come and go with the trials.
# Needs KubeRay 1.5.1 or later, and NVIDIA's driver 580 or later on the GPU nodes.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ktray
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    # The search asks for nodes by label, which needs v2. KubeRay gives the pods the
    # `restartPolicy: Never` that lets v2 remove them only if the version is written here.
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    enableIngress: false
    rayStartParams:
      num-cpus: "0" # the head runs the search's driver and no trial
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
        # Many shared volumes, such as NFS, ignore fsGroup and belong to root. Delete this step if
        # uid 1000 can write to yours, or if the namespace forbids root.
        initContainers:
          - name: own-volume
            image: ktray:0.1.0
            command: [sh, -c, "chown 1000:1000 /mnt/ktray || echo The volume keeps its owner."]
            securityContext:
              runAsNonRoot: false
              runAsUser: 0
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL], add: [CHOWN]}
            resources:
              limits: {cpu: 100m, memory: 64Mi}
            volumeMounts:
              - {name: shared, mountPath: /mnt/ktray}
        containers:
          - name: head
            image: ktray:0.1.0
            env:
              - {name: KTRAY_DATASET, value: assist2009}
              - {name: KTRAY_RESULTS, value: /mnt/ktray/results}
              - {name: KTRAY_CACHE, value: /mnt/ktray/cache}
            resources: # 4 GiB, and 1 GiB for each trial that the workers can hold at once
              requests: {cpu: "4", memory: 32Gi}
              limits: {cpu: "4", memory: 32Gi}
            volumeMounts:
              - {name: shared, mountPath: /mnt/ktray}
        volumes:
          - name: shared
            persistentVolumeClaim: {claimName: ktray-shared}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: ktray:0.1.0
              env:
                - {name: KTRAY_DATASET, value: assist2009}
                - {name: KTRAY_RESULTS, value: /mnt/ktray/results}
                - {name: KTRAY_CACHE, value: /mnt/ktray/cache}
              resources: # trials share the card, and each takes a CPU
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: shared, mountPath: /mnt/ktray}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: ktray-shared}
