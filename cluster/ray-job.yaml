# One search, on a cluster that is made for it and deleted after it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ktray-search
spec:
  # With no GPU node up yet, the search has to be told to ask for one.
  entrypoint: python -m ktray.search --model dkvmn,sakt --gpus-per-worker 1 --max-concurrent 8
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      enableIngress: false
      rayStartParams:
        num-cpus: "0" # the head runs the search's driver and no trial
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: head
              image: ktray:0.1.0
              env:
                - {name: KTRAY_DATASET, value: assist2009}
                - {name: KTRAY_RESULTS, value: /mnt/ktray/results}
                - {name: KTRAY_CACHE, value: /mnt/ktray/cache}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: shared, mountPath: /mnt/ktray}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: ktray-shared}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: ktray:0.1.0
                env:
                  - {name: KTRAY_DATASET, value: assist2009}
                  - {name: KTRAY_RESULTS, value: /mnt/ktray/results}
                  - {name: KTRAY_CACHE, value: /mnt/ktray/cache}
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: shared, mountPath: /mnt/ktray}
            volumes:
              - name: shared
                persistentVolumeClaim: {claimName: ktray-shared}
