# kubectl apply -f cluster/rayjob.yaml, once IMAGE and BUCKET are filled in. See README.md.
# Each pod needs 150 Gi of its node's disk: a 100 GB shard cache, the tower, and object spilling.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: triveni
spec:
  entrypoint: python /opt/triveni/jobs/full_warm.py --run s3://BUCKET/runs/full
  backoffLimit: 20  # Each retry is a new cluster, which resumes from the run directory.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 600}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:  # Not on a spot node.
                  - matchExpressions:
                      - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
                      - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                      - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
          <<: &pod
            serviceAccountName: triveni
            terminationGracePeriodSeconds: 120  # Must exceed the drain timeout.
            volumes:
              - {name: token, secret: {secretName: huggingface}}
              - {name: shm, emptyDir: {medium: Memory}}
              - {name: cache, emptyDir: {}}
          containers:
            - resources:
                limits: {cpu: 4, memory: 24Gi, ephemeral-storage: 150Gi}
              <<: &container
                name: ray
                image: IMAGE
                env:
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "100"}
                volumeMounts:
                  - {name: token, mountPath: /etc/huggingface, readOnly: true}
                  - {name: shm, mountPath: /dev/shm}
                  - {name: cache, mountPath: /root/.cache}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 1  # At most what host.trainers needs: queued CPU tasks can also launch these.
        rayStartParams: {}
        template:
          spec:
            <<: *pod
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  nodeSelectorTerms:  # On a spot node, by any one of these labels.
                    - matchExpressions:
                        - {key: cloud.google.com/gke-spot, operator: In, values: ["true"]}
                    - matchExpressions:
                        - {key: eks.amazonaws.com/capacityType, operator: In, values: [SPOT]}
                    - matchExpressions:
                        - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists}
              - {key: cloud.google.com/gke-spot, operator: Exists}
            containers:
              - <<: *container
                resources:
                  limits: {cpu: 10, memory: 64Gi, ephemeral-storage: 150Gi, nvidia.com/gpu: 1}
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            <<: *pod
            containers:
              - <<: *container
                resources:
                  limits: {cpu: 14, memory: 48Gi, ephemeral-storage: 150Gi}
